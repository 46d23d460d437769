-- Keys that are absent and almost never asked for twice, so every read is a miss that stores an empty result.
\set product random(10000000, 2000000000)
SELECT id, name, price, stock FROM products WHERE id = :product;

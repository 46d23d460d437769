-- The clock rules out caching, which leaves only the cost of the extra hop.
\set product random(1, 5000)
SELECT id, name, clock_timestamp() FROM products WHERE id = :product;

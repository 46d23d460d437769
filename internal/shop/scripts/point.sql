-- One row by primary key, among 5,000: the read that Postgres is best at.
\set product random(1, 5000)
SELECT id, name, price, stock FROM products WHERE id = :product;

-- Keys and indexes come after the rows, which loads several times faster. Load sets shop.products.
CREATE TABLE categories (id int, name text NOT NULL);
CREATE TABLE products (id int, category_id int NOT NULL, name text NOT NULL, price numeric(10, 2) NOT NULL, stock int NOT NULL);
CREATE TABLE reviews (id bigint GENERATED ALWAYS AS IDENTITY, product_id int NOT NULL, stars int NOT NULL, body text NOT NULL);

INSERT INTO categories
SELECT i, concat('category ', i) FROM generate_series(1, 100) AS i;

INSERT INTO products
SELECT i, 1 + i % 100, concat('product ', i), 0.99 + i % 500, 1000000
FROM generate_series(1, current_setting('shop.products')::int) AS i;

-- Twenty reviews each, interleaved as if they had arrived over time.
INSERT INTO reviews (product_id, stars, body)
SELECT 1 + i % products, 1 + i % 7 % 5, repeat(md5(i::text), 3)
FROM CAST(current_setting('shop.products') AS int) AS products, generate_series(1, 20 * products) AS i;

ALTER TABLE categories ADD PRIMARY KEY (id);
ALTER TABLE products ADD PRIMARY KEY (id), ADD FOREIGN KEY (category_id) REFERENCES categories;
ALTER TABLE reviews ADD PRIMARY KEY (id), ADD FOREIGN KEY (product_id) REFERENCES products;
CREATE INDEX ON products (category_id);
CREATE INDEX ON reviews (product_id, id);

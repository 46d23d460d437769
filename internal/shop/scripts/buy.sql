-- A purchase and its review, which between them outdate all three reads of that product's page.
\set product random(1, 20000)
UPDATE products SET stock = stock - 1 WHERE id = :product;
INSERT INTO reviews (product_id, stars, body) VALUES (:product, 5, 'would buy again');

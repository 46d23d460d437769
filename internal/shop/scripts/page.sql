-- What a product's page needs: the product, its latest reviews and its rating. A few products get most visits.
\set product random_zipfian(1, 20000, 1.1)
SELECT p.name, p.price, p.stock, c.name FROM products p JOIN categories c ON c.id = p.category_id WHERE p.id = :product;
SELECT id, stars, body FROM reviews WHERE product_id = :product ORDER BY id DESC LIMIT 10;
SELECT count(*), avg(stars) FROM reviews WHERE product_id = :product;

INSERT INTO products (name, stock) VALUES ('Anchor', 10), ('Rope', 1000000);

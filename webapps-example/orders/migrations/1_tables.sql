CREATE TABLE products (
    id    bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name  text NOT NULL,
    stock integer NOT NULL CHECK (stock >= 0)
);

CREATE TABLE orders (
    id       bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    product  bigint NOT NULL REFERENCES products,
    quantity integer NOT NULL CHECK (quantity > 0),
    status   text NOT NULL DEFAULT 'placed' CHECK (status IN ('placed', 'shipped'))
);

-- What the shipping job looks for.
CREATE INDEX ON orders (id) WHERE status = 'placed';

CREATE TABLE shipments (
    order_id   bigint PRIMARY KEY REFERENCES orders,
    shipped_at timestamptz NOT NULL DEFAULT now()
);

//! The handlers.

use std::num::NonZeroU16;

use postgres::Row;
use quaycat::{Error, Request, Response, ResponseExt, Result, StatusCode, reply};
use serde::{Deserialize, Serialize};

use crate::database::Database;

#[derive(Serialize)]
struct Product {
    id: i64,
    name: String,
    stock: i32,
}

#[derive(Deserialize)]
struct NewOrder {
    product: i64,
    quantity: NonZeroU16,
}

#[derive(Serialize)]
struct Order {
    id: i64,
    product: i64,
    quantity: i32,
    status: String,
}

pub fn products(request: &mut Request) -> Result<Response> {
    let select = "SELECT id, name, stock FROM products ORDER BY id";
    let rows = request.state::<Database>()?.connection()?.query(select, &[])?;
    let product = |row: &Row| Product { id: row.get(0), name: row.get(1), stock: row.get(2) };
    reply::json(&Vec::from_iter(rows.iter().map(product)))
}

pub fn place(request: &mut Request) -> Result<Response> {
    let NewOrder { product, quantity } = request.json()?;
    let quantity = i32::from(quantity.get());

    let mut connection = request.state::<Database>()?.connection()?;
    // Dropping it rolls it back, as when this returns early.
    let mut transaction = connection.transaction()?;
    // The row stays locked until the commit, so no other order can take the same stock.
    let stock: i32 = transaction
        .query_opt("SELECT stock FROM products WHERE id = $1 FOR UPDATE", &[&product])?
        .ok_or_else(|| Error::new(StatusCode::UNPROCESSABLE_ENTITY, "there is no such product"))?
        .get(0);
    if stock < quantity {
        return Err(Error::new(StatusCode::CONFLICT, format!("only {stock} in stock")));
    }
    let update = "UPDATE products SET stock = stock - $2 WHERE id = $1";
    transaction.execute(update, &[&product, &quantity])?;
    let insert = "INSERT INTO orders (product, quantity) VALUES ($1, $2) RETURNING id, status";
    let row = transaction.query_one(insert, &[&product, &quantity])?;
    transaction.commit()?;

    let order = Order { id: row.get(0), product, quantity, status: row.get(1) };
    let created = reply::json(&order)?.with_status(StatusCode::CREATED);
    created.with_header("location", format!("orders/{}", order.id))
}

pub fn show(request: &mut Request) -> Result<Response> {
    let id = request.param_as("id")?;
    let select = "SELECT product, quantity, status FROM orders WHERE id = $1";
    let row = request.state::<Database>()?.connection()?.query_opt(select, &[&id])?;
    let row = row.ok_or_else(Error::not_found)?;
    reply::json(&Order { id, product: row.get(0), quantity: row.get(1), status: row.get(2) })
}

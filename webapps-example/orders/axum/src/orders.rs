//! The handlers.

use std::num::NonZeroU16;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use quaycat::{Error, Result, StatusCode};
use serde::{Deserialize, Serialize};
use sqlx::Connection;

use crate::database::Database;

#[derive(Serialize)]
pub struct Product {
    id: i64,
    name: String,
    stock: i32,
}

#[derive(Deserialize)]
pub struct NewOrder {
    product: i64,
    quantity: NonZeroU16,
}

#[derive(Serialize)]
pub struct Order {
    id: i64,
    product: i64,
    quantity: i32,
    status: String,
}

pub async fn products(State(database): State<Database>) -> Result<Json<Vec<Product>>> {
    let rows = sqlx::query_as("SELECT id, name, stock FROM products ORDER BY id")
        .fetch_all(&mut *database.connection().await?)
        .await?;
    Ok(Json(rows.into_iter().map(|(id, name, stock)| Product { id, name, stock }).collect()))
}

pub async fn place(
    State(database): State<Database>,
    body: Result<Json<NewOrder>, JsonRejection>,
) -> Result<impl IntoResponse> {
    let Json(NewOrder { product, quantity }) = body.map_err(|rejection| match rejection {
        // axum's own 422 would look like an unknown product.
        JsonRejection::JsonDataError(error) => Error::bad_request(error.body_text()),
        other => Error::new(other.status(), other.body_text()),
    })?;
    let quantity = i32::from(quantity.get());

    let mut connection = database.connection().await?;
    // Dropping it rolls it back, as when this returns early or the client leaves.
    let mut transaction = connection.begin().await?;
    // The row stays locked until the commit, so no other order can take the same stock.
    let stock: i32 = sqlx::query_scalar("SELECT stock FROM products WHERE id = $1 FOR UPDATE")
        .bind(product)
        .fetch_optional(&mut *transaction)
        .await?
        .ok_or_else(|| Error::new(StatusCode::UNPROCESSABLE_ENTITY, "there is no such product"))?;
    if stock < quantity {
        return Err(Error::new(StatusCode::CONFLICT, format!("only {stock} in stock")));
    }
    sqlx::query("UPDATE products SET stock = stock - $2 WHERE id = $1")
        .bind(product)
        .bind(quantity)
        .execute(&mut *transaction)
        .await?;
    let insert = "INSERT INTO orders (product, quantity) VALUES ($1, $2) RETURNING id, status";
    let (id, status) =
        sqlx::query_as(insert).bind(product).bind(quantity).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;

    let location = [(LOCATION, format!("orders/{id}"))];
    Ok((StatusCode::CREATED, location, Json(Order { id, product, quantity, status })))
}

pub async fn show(State(database): State<Database>, Path(id): Path<i64>) -> Result<Json<Order>> {
    let select = sqlx::query_as("SELECT product, quantity, status FROM orders WHERE id = $1");
    let row = select.bind(id).fetch_optional(&mut *database.connection().await?).await?;
    let (product, quantity, status) = row.ok_or_else(Error::not_found)?;
    Ok(Json(Order { id, product, quantity, status }))
}

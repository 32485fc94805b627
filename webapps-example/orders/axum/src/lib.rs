//! An orders service on PostgreSQL, with axum and sqlx. `../run axum` serves it.

mod database;
#[path = "../../metrics.rs"]
mod metrics;
mod orders;
mod shipping;

use std::sync::Arc;

use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};
use quaycat::{Context, Result};

use database::Database;

quaycat::export_service!(app);

async fn app(context: Arc<Context>) -> Result<Router> {
    let database = Database::open(&context).await?;
    tokio::spawn(shipping::run(database.pool.clone(), context.stop_signal()));
    Ok(Router::new()
        .route("/", get(Redirect::to("products")))
        .route("/products", get(orders::products))
        .route("/orders", post(orders::place))
        .route("/orders/{id}", get(orders::show))
        .with_state(database))
}

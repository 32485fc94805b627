//! An orders service on PostgreSQL, with axum and sqlx. `../run axum` serves it.

mod database;
mod orders;
mod shipping;

use std::sync::Arc;

use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};
use quaycat::{Context, Error, Result};

quaycat::export_service!(app);

async fn app(context: Arc<Context>) -> Result<Router> {
    let url = context.param("database_url");
    let pool =
        database::open(url.ok_or(Error::internal("set the parameter `database_url`"))?).await?;
    tokio::spawn(shipping::run(pool.clone(), context.stop_signal()));
    Ok(Router::new()
        .route("/", get(Redirect::to("products")))
        .route("/products", get(orders::products))
        .route("/orders", post(orders::place))
        .route("/orders/{id}", get(orders::show))
        .with_state(pool))
}

//! The workload app's `/hello`, `/sleep`, `/cpu` and `/echo` as an axum app, so that one server can
//! show threads beside futures.
//!
//! It uses the public API alone: the same file is built into the server and as a native app.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{any, get};
use quaycat::{Context, Result};
use serde::Deserialize;

use super::workload::{HELLO, MAX_ROUNDS, MAX_SLEEP_MS, at_most, xorshift};

const INDEX: &str = "\
GET  /hello          Hello, World!
GET  /sleep?ms=N     the same, after waiting N ms without a thread
GET  /cpu?rounds=N   the result of N rounds of xorshift, computed on the executor
POST /echo           the request's body
";

#[derive(Deserialize)]
struct Sleep {
    ms: u64,
}

#[derive(Deserialize)]
struct Cpu {
    rounds: u64,
}

/// The async workload app.
pub async fn app(context: Arc<Context>) -> Result<Router> {
    let cpu = async move |Query(Cpu { rounds })| {
        let rounds = at_most(rounds, "rounds", MAX_ROUNDS)?;
        context.run_blocking(move || xorshift(rounds).to_string()).await
    };
    Ok(routes("").route("/", get(async || INDEX)).route("/cpu", any(cpu)))
}

/// The routes that need nothing of the container, each after `prefix`.
pub fn routes(prefix: &str) -> Router {
    Router::new()
        .route(&format!("{prefix}/hello"), any(async || HELLO))
        .route(&format!("{prefix}/sleep"), any(sleep))
        .route(&format!("{prefix}/echo"), any(echo))
}

async fn sleep(Query(Sleep { ms }): Query<Sleep>) -> Result<&'static str> {
    tokio::time::sleep(Duration::from_millis(at_most(ms, "ms", MAX_SLEEP_MS)?)).await;
    Ok(HELLO)
}

async fn echo(body: Body) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; charset=utf-8")], body)
}

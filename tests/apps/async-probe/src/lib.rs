//! An axum app whose handlers do whatever a test of the container needs, misbehaving included.
//!
//! A route that `tests/apps/probe` also has behaves as it does there.

mod bodies;
mod grpc;
#[path = "../../metrics.rs"]
mod metrics;
mod options;
mod tasks;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, NestedPath, OriginalUri, Path, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, RequestExt, Router};
use quaycat::service::Session;
use quaycat::{Context, Result, SessionView, User};
use serde_json::{Value, json};
use tower_http::set_header::SetResponseHeaderLayer;

use crate::options::Options;

quaycat::export_service!(app);

async fn app(context: Arc<Context>) -> Result<Router> {
    tasks::start(&context).await?;
    metrics::publish(&context)?;
    if let Some(folder) = context.param("orders").map(str::to_owned) {
        context.async_readiness_check("awaited", async move || {
            match metrics::order(&folder, "awaited")? {
                true => std::future::pending().await,
                false => Ok(()),
            }
        })?;
    }
    let (name, value) = (HeaderName::from_static("x-layer"), HeaderValue::from_static("yes"));
    Ok(Router::new()
        .route("/hello", get(async || "hello"))
        .route("/members/hello", get(async || "hello"))
        .route("/hold", get(async |options: Options| options.wait().await.map(|()| "released")))
        .route("/version", get(version))
        .route("/describe/{*rest}", any(describe))
        .route("/times/{factor}", post(multiply))
        .route("/items/{name}", get(count_item))
        .route("/user", get(async |user: User| format!("{} {:?}", user.name, user.roles)))
        .route("/note", get(read_note).post(write_note))
        .route("/log", get(async || log::warn!("the probe has something to say")))
        .route("/session", get(count_in_session))
        .route("/peek", get(async |view: SessionView| Json(view.get::<u64>("count"))))
        .merge(bodies::routes())
        .merge(grpc::routes())
        .merge(tasks::routes())
        .fallback(async || (StatusCode::NOT_FOUND, "the probe has no such route"))
        .layer(middleware::from_fn(guard))
        .layer(SetResponseHeaderLayer::overriding(name, value))
        .with_state(context))
}

async fn guard(request: Request, next: Next) -> Response {
    let (path, headers) = (request.uri().path(), request.headers());
    let is_for_members = path.starts_with("/members/") || path == "/club/index.html";
    if (is_for_members && !headers.contains_key("x-member")) || path.starts_with("/private/") {
        return StatusCode::FORBIDDEN.into_response();
    }
    next.run(request).await
}

async fn version(State(context): State<Arc<Context>>, options: Options) -> Result<String> {
    options.wait().await?;
    Ok(context.param("version").unwrap_or("none").into())
}

async fn describe(
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    OriginalUri(original): OriginalUri,
    Path(rest): Path<String>,
    mut request: Request,
) -> Json<Value> {
    let nested = request.extract_parts::<NestedPath>().await.ok();
    let user = request.extract_parts::<Option<User>>().await.ok().flatten();
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in request.headers() {
        headers.entry(name.as_str()).or_default().push(value.to_str().ok());
    }
    Json(json!({
        "method": request.method().as_str(),
        "version": format!("{:?}", request.version()),
        "uri": request.uri().to_string(),
        "original": original.to_string(),
        "nested": nested.as_ref().map(NestedPath::as_str),
        "rest": rest,
        "peer": peer,
        "user": user.map(|user| user.name),
        "headers": headers,
        "pid": std::process::id(),
    }))
}

async fn multiply(Path(factor): Path<u64>, Json(numbers): Json<Vec<u64>>) -> Json<Vec<u64>> {
    Json(numbers.into_iter().map(|number| number * factor).collect())
}

async fn count_item(State(context): State<Arc<Context>>, Path(name): Path<String>) -> Result<()> {
    metrics::count_item(&context, &name)
}

async fn read_note(State(context): State<Arc<Context>>) -> Result<Vec<u8>> {
    let path = context.data_dir()?.join("note");
    Ok(tokio::task::spawn_blocking(|| std::fs::read(path)).await??)
}

async fn write_note(State(context): State<Arc<Context>>, note: String) -> Result<()> {
    let path = context.data_dir()?.join("note");
    Ok(tokio::task::spawn_blocking(|| std::fs::write(path, note)).await??)
}

/// Lets other requests run between its read and its write, and waits at `gate` after that.
async fn count_in_session(session: Session, options: Options) -> Result<String> {
    let count = session.get::<u64>("count").await.unwrap_or(0) + 1;
    tokio::time::sleep(Duration::from_millis(1)).await;
    session.set("count", count).await?;
    options.wait().await?;
    options.end()?;
    if options.logout.is_some() {
        session.invalidate().await?;
    }
    Ok(count.to_string())
}

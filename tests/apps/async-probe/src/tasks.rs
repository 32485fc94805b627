//! Work beside a request's own future, and work that keeps a thread.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use quaycat::{Context, Error, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::options::Options;

/// Holds any number of requests, with no descriptor for each.
static IS_OPEN: LazyLock<watch::Sender<bool>> = LazyLock::new(Default::default);

/// The runtime that the first start ran on, as a pool in a static would have it.
static RUNTIME: LazyLock<Handle> = LazyLock::new(Handle::current);

pub fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/panic", get(async || -> () { panic!("the probe was asked to") }))
        .route("/fail", get(async |options: Options| options.end()))
        .route("/block", get(async |options: Options| options.block().map_err(Error::from)))
        .route("/run-blocking", get(run_blocking))
        .route("/spawn", get(spawn))
        .route("/spawn-block", get(spawn_and_block))
        .route("/job", get(spawn_job))
        .route("/static", get(async || RUNTIME.spawn(async { "alive" }).await.map_err(Error::from)))
        .route("/latch", get(wait_for_latch))
        .route("/unlatch", get(async || _ = IS_OPEN.send_replace(true)))
}

/// Uses the runtime as a real start would, and then ends as the parameter `start` says.
pub async fn start(context: &Context) -> Result<()> {
    tokio::spawn(tokio::time::sleep(Duration::from_millis(1))).await?;
    let Some(end) = context.param("start") else { return Ok(()) };
    tokio::spawn(std::future::pending::<()>());
    tokio::task::spawn_blocking(|| ()).await?;
    assert!(end != "panic", "the probe was asked not to start");
    Err(Error::internal("the probe was asked not to start"))
}

/// Gives the name that the system has for the thread.
async fn run_blocking(State(context): State<Arc<Context>>, options: Options) -> Result<String> {
    let work = move || {
        options.block()?;
        options.end()?;
        Ok(std::fs::read_to_string("/proc/thread-self/comm")?)
    };
    context.run_blocking(work).await?
}

/// Leaves a task that waits at `gate`, and ends as `end` says.
async fn spawn(options: Options) {
    tokio::spawn(async move { options.wait().await.and_then(|()| options.end()) });
}

async fn spawn_and_block(options: Options) {
    tokio::spawn(async move { options.block() });
}

/// Leaves a task that logs each phase of the stop, and then waits at `gate`.
async fn spawn_job(State(context): State<Arc<Context>>, options: Options) {
    let signal = context.stop_signal();
    tokio::spawn(async move {
        signal.draining().await;
        log::info!("the job saw draining");
        signal.stopping().await;
        log::info!("the job saw stopping");
        context.run_blocking(|| ()).await?;
        options.wait().await.inspect(|()| log::info!("the job has finished"))
    });
}

async fn wait_for_latch() -> Result<&'static str> {
    IS_OPEN.subscribe().wait_for(|is_open| *is_open).await?;
    Ok("released")
}

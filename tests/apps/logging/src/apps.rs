//! The tests also compile this file into a program with the server.

use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use quaycat::service::RequestContext;
use quaycat::{App, Context, Result, log, reply};
use tracing::{Instrument, Span, field};

fn announce() {
    tracing::info!(target: "store", "tracing at the start");
    log::info!(target: "store", "log at the start");
}

fn order() -> Span {
    tracing::info_span!("order", number = 7, total = field::Empty)
}

fn check_stock() {
    Span::current().record("total", 12);
    let _query = tracing::info_span!("query", table = "items").entered();
    tracing::warn!(target: "store::cart", item = 17, note = "a \"b\"\nc", "stock is low");
    log::warn!(target: "store::mail", tries = 3; "mail is slow");
    tracing::debug!(target: "store::cart", "a detail of the cart");
    log::debug!(target: "store::mail", "a detail of the mail");
}

/// Connects to a test's gate, and waits until that lets go.
fn hold(uri: &Uri) -> Result<String> {
    let port = uri.query().unwrap().trim_start_matches("gate=");
    Ok(std::io::read_to_string(std::net::TcpStream::connect(format!("127.0.0.1:{port}"))?)?)
}

pub fn app(init: fn(&Context)) -> App {
    App::new()
        .on_start(move |context| {
            init(context);
            announce();
            Ok(())
        })
        .get("/order", |request| {
            order().in_scope(check_stock);
            Ok(reply::text(request.id().to_string()))
        })
        .get("/elsewhere", |_| {
            let span = order();
            let log = || log::error!("from elsewhere");
            std::thread::spawn(move || span.in_scope(log)).join().unwrap();
            Ok(reply::text(""))
        })
        .get("/large", |_| {
            let span = order();
            std::thread::spawn(move || drop(tracing::info_span!(parent: &span, "part")))
                .join()
                .unwrap();
            Ok(reply::text("x".repeat(100_000)))
        })
        .get("/hold", |request| Ok(reply::text(hold(request.uri())?)))
        .get("/panic", |_| panic!("it was\nasked to"))
}

pub async fn service(context: Arc<Context>) -> Result<Router> {
    announce();
    let place_order = async |request: RequestContext| {
        let work = async {
            tokio::task::yield_now().await;
            check_stock();
        };
        work.instrument(order()).await;
        request.id().to_string()
    };
    let elsewhere = async || {
        let log = async { log::error!("from elsewhere") };
        tokio::spawn(log.instrument(order())).await.unwrap();
    };
    let blocking = async move || context.run_blocking(|| tracing::warn!("from the executor")).await;
    async fn fail() {
        panic!("it was\nasked to")
    }
    Ok(Router::new()
        .route("/order", get(place_order))
        .route("/elsewhere", get(elsewhere))
        .route("/large", get(async || "x".repeat(100_000)))
        .route("/blocking", get(blocking))
        .route("/hold", get(async |uri: Uri| hold(&uri)))
        .route("/panic", get(fail)))
}

//! Services that are compiled into a program with the server.

use std::io;
use std::sync::{Arc, mpsc};
use std::task::Poll;

use axum::Router;
use axum::routing::get;
use futures_util::future::{Ready, ready};
use http::{Request, Response};
use quaycat::service::{Body, RequestContext};
use quaycat::{Context, Server};

use crate::support::{Client, Site};

/// A service that is not axum's.
#[derive(Clone)]
struct Plain;

impl tower_service::Service<Request<Body>> for Plain {
    type Response = Response<String>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let app = request.extensions().get::<RequestContext>().unwrap().app().name();
        ready(match request.uri().path() {
            "/fail" => Err(io::Error::other("it was asked to")),
            path => Ok(Response::new(format!("{path} of {app}"))),
        })
    }
}

#[test]
fn a_router_and_a_plain_service_are_served_and_stopped() {
    let site = Site::new("admin.enabled = false\napp.shop.params.word = 'hi'");
    let (stopped, has_stopped) = mpsc::channel();
    let shop = move |context: Arc<Context>| {
        let (signal, stopped) = (context.stop_signal(), stopped.clone());
        async move {
            tokio::spawn(async move {
                signal.stopping().await;
                stopped.send(())
            });
            let word = context.param("word").unwrap_or_default().to_owned();
            io::Result::Ok(Router::new().route("/", get(async move || word)))
        }
    };
    let builder = Server::builder().conf(site.path("server.toml")).service("shop", shop);
    let builder = builder.service("plain", async |_| io::Result::Ok(Plain));
    let server = builder.set("connector.http.listen=127.0.0.1:0").start().unwrap();

    let mut client = Client::connect(server.address("http").unwrap());
    assert_eq!(client.get("/shop/").text(), "hi");
    assert_eq!(client.get("/plain/fail").status, 500);
    assert_eq!(client.get("/plain/a").text(), "/a of plain");
    assert!(has_stopped.try_recv().is_err());
    drop((client, server));
    assert_eq!(has_stopped.try_recv(), Ok(()));
}

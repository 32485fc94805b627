//! The proxy and the supervisor as a child that trusts us gets them.

use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use quaycat::exchange::{Allowance, Exchange, Link, Protocol, Retirement};
use quaycat::upstream::{Address, Launch, Limits, Proxy, Supervision, Supervisor};
use quaycat::{CleanPath, Peer};
use serde_json::Value;

use crate::rig::APPS;
use crate::support::PATIENCE;

struct NoLink;

impl Link for NoLink {
    fn poll_input_ended(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    fn allowance(&self, _: usize, _: usize) -> Option<Arc<Allowance>> {
        None
    }

    fn upgrade(&self, _: Protocol) {}
}

#[tokio::test]
async fn the_path_is_untouched_and_the_client_cannot_strip_the_introduction() {
    let folder = tempfile::tempdir().unwrap();
    let address = Address::Unix(folder.path().join("shop.sock"));
    let launch = move || {
        let mut command = Command::new("gunicorn");
        command.args(["--bind", &address.to_string(), "shop:app"]);
        command.current_dir(APPS).env("PYTHONDONTWRITEBYTECODE", "1");
        Ok(Launch { command, address: address.clone() })
    };
    let supervisor = Supervisor::start("shop", Supervision::default(), launch).unwrap();
    let proxy = Proxy::private("shop", &supervisor, Limits::default(), |exchange| {
        exchange.head.headers.insert("x-forwarded-for", HeaderValue::from_static("a friend"));
    });

    let target = "/shop/a/../b;v=1";
    let request = Request::get(target).header("connection", "x-forwarded-for");
    let exchange = Exchange {
        head: request.body(()).unwrap().into_parts().0,
        path: CleanPath::parse(target).unwrap(),
        peer: Peer::default(),
        upload: None,
        link: Rc::new(NoLink),
        write_timeout: PATIENCE,
    };
    let reply = proxy.forward(exchange, "/shop".len(), &Retirement::default()).await;
    let seen: Value = serde_json::from_slice(&reply.collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!([&seen["path"], &seen["client"]], [target, "a friend"]);
}

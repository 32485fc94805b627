//! What `/status` and `/metrics` say of each upstream.

use serde_json::json;

use crate::rig::connect;
use crate::support::Server;
use crate::wire::{OK, Upstream};

#[test]
fn requests_failures_open_requests_and_health_are_counted_for_each() {
    let upstreams = [Upstream::down(), Upstream::default()];
    let urls = upstreams.each_ref().map(Upstream::url);
    let [down, up] = upstreams.each_ref().map(|upstream| upstream.address().to_string());
    let front = Server::start(&format!("[app.shop]\nupstream = {urls:?}"));
    let counts = |address: &str| {
        let stats = &front.status()["apps"]["shop"]["upstreams"][address];
        json!(["healthy", "requests", "failures", "open"].map(|field| &stats[field]))
    };
    let mut client = connect(&front);
    client.ask("GET /shop/", &[]);
    let mut server = upstreams[1].accept();
    server.head();
    assert_eq!((counts(&down), counts(&up)), (json!([false, 1, 1, 0]), json!([true, 1, 0, 1])));

    server.send(OK);
    assert_eq!(client.status(), 200);
    front.await_status(&format!("/apps/shop/upstreams/{up}/open"), 0);
    let metrics = front.admin("/metrics").text();
    for (name, upstream, rest) in [
        ("healthy", &down, "} 0"),
        ("failures_total", &down, "} 1"),
        ("requests_total", &up, "} 1"),
        ("open_requests", &up, "} 0"),
        ("responses_total", &up, r#",status="2xx"} 1"#),
        ("response_seconds_count", &up, "} 1"),
    ] {
        let sample = format!(r#"quaycat_upstream_{name}{{app="shop",upstream="{upstream}"{rest}"#);
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in\n{metrics}");
    }
}

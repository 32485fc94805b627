//! Requests as spans.

use std::io::Write;
use std::net::TcpListener;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::collector::{Collector, otlp_key};
use crate::rig::{JSON, echoing_upstream, event, header, placements, site};
use crate::support::{Gate, Server, eventually};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn traceparent(flags: &str) -> String {
    format!("traceparent: 00-{TRACE}-{CALLER}-{flags}")
}

/// The one span of this name in the trace that the tests send.
#[track_caller]
fn named<'a>(spans: &'a [Value], name: &str) -> &'a Value {
    let found =
        Vec::from_iter(spans.iter().filter(|it| it["name"] == name && it["trace"] == TRACE));
    assert_eq!(found.len(), 1, "{name} in {spans:#?}");
    found[0]
}

#[test]
fn a_request_continues_the_trace_and_parents_the_apps_spans() {
    let placements = placements(["blocking", "service"]).into_iter();
    for (library, placement) in placements.chain([("service_init", "app.shop.params.init = 'fmt'")])
    {
        let collector = Collector::start();
        let server = site(library, &format!("{JSON}{}{placement}", collector.conf)).start();
        let headers = [&*traceparent("01"), "tracestate: a=1", "Cookie: b=hush", "User-Agent: c"];
        let id = server.connect().request("GET /shop/order?key=hush", &headers).reply().text();
        let logged = event(&server, "stock is low");
        server.get("/shop/panic");
        let spans = collector.spans(server);

        let request = named(&spans, "GET");
        let attributes = &request["attributes"];
        let expected = json!({
            "resource": { "service.name": "quaycat" }, "name": "GET", "kind": "SPAN_KIND_SERVER",
            "trace": TRACE, "id": request["id"], "parent": CALLER, "state": "a=1",
            "start": request["start"], "end": request["end"], "status": "STATUS_CODE_UNSET",
            "attributes": {
                "http.request.method": "GET", "url.path": "/shop/order", "url.scheme": "http",
                "network.protocol.version": "1.1", "http.response.status_code": 200,
                "server.address": attributes["server.address"].as_str().unwrap(),
                "server.port": attributes["server.port"].as_u64().unwrap(),
                "client.address": "127.0.0.1", "user_agent.original": "c",
                "quaycat.app": "shop", "quaycat.request_id": id,
            },
        });
        assert_eq!(request, &expected);
        for name in ["queue", "handler", "order"] {
            let child = named(&spans, name);
            assert_eq!(child["parent"], request["id"]);
            let times = [&request["start"], &child["start"], &child["end"], &request["end"]];
            assert!(times.map(Value::as_u64).is_sorted(), "{name}: {times:?}");
        }
        let (order, query) = (named(&spans, "order"), named(&spans, "query"));
        assert_eq!(order["attributes"], json!({ "number": 7, "total": 12 }));
        assert_eq!(query["parent"], order["id"]);
        assert_eq!([&logged["trace_id"], &logged["span_id"]], [&query["trace"], &query["id"]]);

        let failed = spans.iter().find(|it| it["attributes"]["url.path"] == "/shop/panic").unwrap();
        assert_eq!([&failed["status"], &failed["parent"]], ["STATUS_CODE_ERROR", ""]);
        assert_eq!(failed["attributes"]["error.type"], "500");
        assert_ne!(failed["trace"], TRACE);
    }
}

#[test]
fn the_wait_in_the_queue_is_apart_from_the_handler() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    for (library, limit, executor) in [
        ("blocking", "executor.default.max_threads = 1", "default"),
        ("service", "app.shop.max_in_flight = 1", "async:shop"),
    ] {
        let (collector, gate) = (Collector::start(), Gate::default());
        let server = site(library, &format!("{}{limit}", collector.conf)).start();
        let (mut first, mut second) = (server.connect(), server.connect());
        let line = format!("GET {}", gate.on("/shop/hold"));
        first.request(&line, &[]);
        let held = gate.arrival();
        second.request(&line, &[&traceparent("01")]);
        server.await_status(&format!("/executors/{executor}/queued"), 1);
        let while_queued = now();
        drop(held);
        let held = gate.arrival();
        let while_running = now();
        drop(held);
        assert_eq!([first.reply().status, second.reply().status], [200, 200]);
        drop((first, second));

        let spans = collector.spans(server);
        let time = |name, key| named(&spans, name)[key].as_u64().unwrap();
        let queue = [time("queue", "start"), while_queued, time("queue", "end"), while_running];
        let handler =
            [while_queued, time("handler", "start"), while_running, time("handler", "end")];
        assert!(queue.is_sorted() && handler.is_sorted(), "{queue:?} {handler:?}");
    }
}

#[test]
fn an_upstream_is_given_the_requests_span_and_the_callers_choice() {
    let (collector, upstream) = (Collector::start(), echoing_upstream());
    let server = site("blocking", &upstream).start();
    let forwarded = |sent: &str| {
        let head = server.connect().request("GET /api/", &[sent, "tracestate: a=1"]).reply().text();
        (header(&head, "traceparent").join(","), header(&head, "tracestate").join(","))
    };
    assert_eq!(forwarded("traceparent: junk"), ("junk".into(), "a=1".into()));
    assert!(server.reload(&format!("{upstream}{}", collector.conf)));

    let (sampled, unsampled) = (forwarded(&traceparent("01")), forwarded(&traceparent("00")));
    let restarted = forwarded("traceparent: junk");
    server.connect().request("GET /shop/order", &[&traceparent("00")]).reply();
    let spans = collector.spans(server);
    let parent = |span: &Value| {
        format!("00-{}-{}-01", span["trace"].as_str().unwrap(), span["id"].as_str().unwrap())
    };
    assert_eq!(spans.len(), 2, "{spans:#?}");
    assert_eq!(sampled, (parent(named(&spans, "GET")), "a=1".into()));
    assert!(unsampled.0.starts_with(&format!("00-{TRACE}-")) && unsampled.0.ends_with("-00"));
    assert_eq!(
        restarted,
        (parent(spans.iter().find(|it| it["trace"] != TRACE).unwrap()), "".into())
    );
}

#[test]
fn a_collector_that_hangs_or_refuses_costs_only_spans_and_they_are_counted() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::start(&otlp_key(&collector));
    let (mut client, agent) = (server.connect(), format!("User-Agent: {}", "x".repeat(2000)));
    client.get("/bench/hello");
    let (mut hung, _) = collector.accept().unwrap();
    // More than the queue holds.
    for _ in 0..2000 {
        assert_eq!(client.request("GET /bench/hello", &[&agent]).reply().status, 200);
    }
    assert!(server.status()["dropped_spans"].as_u64() > Some(0));

    let _ = hung.write_all(b"HTTP/1.1 503 Service Unavailable\r\n\r\n");
    server.await_log("spans are not reaching the collector");
    eventually("every span is counted", || {
        collector.set_nonblocking(true).unwrap();
        drop(collector.accept());
        server.status()["dropped_spans"] == 3 * 2001
    });
    assert!(server.admin("/metrics").text().contains("\nquaycat_dropped_spans_total 6003\n"));
}

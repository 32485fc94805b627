//! Event streams on the wire.

use crate::rig::{flooded, listen, site};
use crate::support::curl;

#[test]
fn curl_reads_events_uncompressed_over_both_protocols() {
    let server = site("[compression]\nenabled = true").start();
    let url = server.url("/live/events?then=close&data=a%0D%0Aid:%209%0D%0A%0Devent:%20b%0A");
    for protocol in ["--http1.0", "--http1.1", "--http2-prior-knowledge"] {
        let reply = curl(&[protocol, "-i", "--compressed", "-H", "Last-Event-ID: 41", &url]);
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.contains("content-type: text/event-stream") && !head.contains("content-enc"));
        let data = "data: a\ndata: id: 9\ndata: \ndata: event: b\ndata: \n";
        assert_eq!(body, format!("retry: 1500\n\nid: 42\nevent: note\n{data}\n"), "{protocol}");
    }
    assert_eq!(curl(&[&server.url("/live/events?name=a%0Adata:b")]), "retry: 1500\n\n");
    server.await_log("on_open of /live/events failed: an event's `event` cannot hold a line break");
}

#[test]
fn heartbeats_come_and_a_departed_client_is_noticed() {
    let server = site("").start();
    let mut beating = listen(&server, "/live/events?beat=20");
    assert!(beating.chunk().unwrap().starts_with(b":\n\n"));
    let mut half_closed = listen(&server, "/live/events");
    half_closed.stream().shutdown(std::net::Shutdown::Write).unwrap();
    assert!(half_closed.chunk().unwrap().starts_with(b":\n\n"));
    assert!(!server.log().contains("stream ended"));
    drop(listen(&server, "/live/events"));
    server.await_log("stream ended");
}

#[test]
fn head_runs_no_callback_and_leaves_the_connection_usable() {
    let server = site("").start();
    let mut client = server.connect();
    let head = client.request("HEAD /live/events", &[]).head();
    assert_eq!(head.header("content-type"), Some("text/event-stream"));
    assert_eq!(client.get("/bench/hello").status, 200);
    server.await_log("dropped on");
    assert!(!server.log().contains("stream ended"));
}

#[test]
fn a_slow_reader_gets_all_that_was_accepted_and_then_the_end() {
    let server = site("").start();
    let mut client = server.connect();
    client.request("GET /live/events?then=flood", &[]);
    let sent = flooded(&server);
    server.await_log("stream ended");
    let text = client.reply().text();
    let numbers =
        text.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<usize>().ok());
    assert!((0..sent).eq(numbers) && sent < 20_000);
}

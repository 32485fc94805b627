//! Bodies in both directions: their pace, their trailers, their limits and their compression.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use flate2::write::GzDecoder;

use crate::rig::times_logged;
use crate::support::matrix::{Cell, Client, Isolation, Protocol};
use crate::support::{Gate, PATIENCE, Site, eventually};

/// More than all the buffers and windows between an app and its client can hold.
const UNBUFFERED: usize = 32 << 20;

pub fn uploads_arrive_whole(cell: Cell) {
    let fixture = cell.start("");
    for size in [0, 1, 2049, 70_000, 1_200_000] {
        let mut content = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut content);
        assert!(fixture.post("/probe/buffer", &[], &content).body == content, "{size} bytes");
        let mut call = fixture.begin("POST", "/probe/buffer", &[]);
        content.chunks(size / 3 + 1).for_each(|part| call.send(part));
        call.send(b"");
        assert!(call.reply().body == content, "{size} bytes of unknown length");
    }
}

pub fn a_body_streams_both_ways_at_once(cell: Cell) {
    let fixture = cell.start("");
    let mut call = fixture.begin("POST", "/probe/echo", &[]);
    call.send(b"first");
    assert_eq!(call.head().status, 200);
    call.await_text("first");
    call.send(b"second");
    call.await_text("second");
    call.send(b"");
    assert_eq!(call.receive(), b"");
}

pub fn a_reply_is_made_only_as_fast_as_it_is_read(cell: Cell) {
    let fixture = cell.start("");
    let mut call = fixture.begin_get(&format!("/probe/stream?bytes={}", 8 * UNBUFFERED));
    assert_eq!(call.head().status, 200);
    let mut counts: Vec<usize> = Vec::new();
    eventually("the app stands still", || {
        // On a new connection, since the reply has used up the window of its own.
        counts.push(fixture.server.get("/probe/produced").text().parse().unwrap());
        counts.last_chunk::<10>().is_some_and(|last| last[0] == last[9])
    });
    let (produced, mut received) = (counts.pop().unwrap(), 0);
    assert!(produced < UNBUFFERED, "{produced} bytes were taken from the app");
    while received <= produced {
        let part = call.receive();
        assert!(!part.is_empty());
        received += part.len();
    }
}

pub fn an_upload_is_taken_only_as_fast_as_it_is_read(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.max_body_size = '1GB'"), Gate::default());
    let (mut client, body) = (fixture.server.connect(), vec![b'x'; UNBUFFERED]);
    let length = format!("Content-Length: {UNBUFFERED}");
    client.request(&format!("POST {}", gate.on("/probe/count")), &[&length]);
    client.stream().set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    let mut rest = &body[..];
    let stalled = loop {
        match client.stream().write(rest) {
            Ok(length) => rest = &rest[length..],
            Err(error) => break error.kind(),
        }
        assert!(!rest.is_empty(), "all was taken before the app read any");
    };
    assert_eq!(stalled, ErrorKind::WouldBlock);
    drop(gate.arrival());
    client.stream().set_write_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(client.send(rest).reply().text(), UNBUFFERED.to_string());
}

pub fn continue_is_sent_only_when_the_app_reads(cell: Cell) {
    let fixture = cell.start("");
    for size in [5, 200_000] {
        let headers = ["Expect: 100-continue", &format!("Content-Length: {size}")];
        let mut client = fixture.server.connect();
        assert_eq!(client.request("POST /probe/count", &headers).head().status, 100);
        assert_eq!(client.send(vec![b'x'; size]).reply().text(), size.to_string());
        // For an isolated app, the server answers by itself.
        let status = if cell.isolation == Isolation::Isolated { 100 } else { 403 };
        assert_eq!(client.request("POST /probe/members/hello", &headers).head().status, status);
    }
}

pub fn trailers_pass_both_ways(cell: Cell) {
    let fixture = cell.start("");
    // About as much as gRPC allows for the details of a status.
    let large = format!("x-large: {}", "x".repeat(8000));
    for body in ["", "text"] {
        let mut call = fixture.begin("POST", "/probe/trailers", &["TE: trailers"]);
        if !body.is_empty() {
            call.send(body.as_bytes());
        }
        let sent = ["x-sum: 1", "x-sum: 2", &large];
        call.send_trailers(&sent);
        assert_eq!(call.head().header("trailer"), Some("x-sum, x-large"));
        call.await_text(body);
        let trailers = call.trailers().into_iter().map(|(name, value)| format!("{name}: {value}"));
        assert_eq!(Vec::from_iter(trailers), sent);
    }
}

/// Only HTTP/2 can send both.
#[test]
fn trailers_follow_a_declared_length() {
    let site = Site::new("app.child.isolation = 'process'");
    let server = site.add_async_probe("probe").add_async_probe("child").start();
    let client = Client::new(Protocol::Http2, server.address("http"));
    for (app, size) in [("probe", 4), ("probe", 200_000), ("child", 4), ("child", 200_000)] {
        let length = format!("Content-Length: {size}");
        let mut call = client.begin("POST", &format!("/{app}/trailers"), &[&length]);
        call.send(&vec![b'x'; size]);
        call.send_trailers(&["x-sum: 1"]);
        assert_eq!(call.reply().body.len(), size);
        assert_eq!(call.trailers(), [("x-sum".into(), "1".into())], "{app}: {size} bytes");
    }
}

pub fn a_client_that_stops_reading_is_cut_at_write_timeout(cell: Cell) {
    let fixture = cell.start("connector.http.write_timeout = '300ms'");
    let mut call = fixture.begin_get(&format!("/probe/stream?bytes={UNBUFFERED}"));
    fixture.await_executor("completed", 1);
    fixture.await_executor("submitted_count", 0);
    assert!(call.try_reply().is_err());
}

pub fn a_reply_that_fails_or_belies_its_length_is_cut(cell: Cell) {
    let fixture = cell.start("");
    for (query, cause) in [
        ("bytes=5&length=9", "4 bytes short"),
        ("bytes=100000&length=100005", "5 bytes short"),
        ("bytes=9&length=5", "longer than its length"),
        ("bytes=5&end=error", "failed: the probe was asked to"),
        ("bytes=5&end=panic", "panicked at"),
    ] {
        let outcome = fixture.begin_get(&format!("/probe/stream?{query}")).try_reply();
        assert!(outcome.as_ref().ok().is_none_or(|it| it.status >= 500), "{query}: {outcome:?}");
        fixture.server.await_log(cause);
    }
    assert_eq!(times_logged(&fixture, "GET /probe/stream"), 5);

    let reply = fixture.get("/probe/stream?bytes=100000&length=100000");
    assert_eq!((reply.header("content-length"), reply.body.len()), (Some("100000"), 100_000));
    // A whole body has a length of its own.
    for length in [3, 9] {
        assert_eq!(fixture.get(&format!("/probe/whole?bytes=5&length={length}")).text(), "xxxxx");
    }
    fixture.await_executor("submitted_count", 0);
}

pub fn replies_without_a_body_are_framed_rightly(cell: Cell) {
    let fixture = cell.start("");
    for (method, path, status, length) in [
        ("HEAD", "whole?bytes=70000", 200, Some("70000")),
        ("HEAD", "stream?bytes=9&length=9", 200, Some("9")),
        ("HEAD", "stream?bytes=9", 200, None),
        ("GET", "whole?bytes=0", 200, Some("0")),
        ("GET", "whole?status=204", 204, None),
        ("GET", "stream?status=204", 204, None),
        ("GET", "stream?status=304", 304, None),
    ] {
        let path = format!("/probe/{path}");
        let head = fixture.begin(method, &path, &[]).head();
        assert_eq!((head.status, head.header("content-length")), (status, length), "{path}");
        let mut client = fixture.server.connect();
        assert_eq!(client.request(&format!("{method} {path}"), &[]).head().status, status);
        assert_eq!(client.get("/probe/hello").text(), "hello", "after {path}");
    }
    fixture.await_executor("submitted_count", 0);
    assert_eq!(times_logged(&fixture, "ERROR"), 0);
}

pub fn a_body_that_is_too_large_or_stalls_gets_the_containers_status(cell: Cell) {
    let fixture = cell.start("app.probe.max_body_size = 1000\nconnector.http.body_timeout = '1s'");
    // By itself, the first would answer 400 and the second 500.
    let mut calls = ["/probe/buffer", "/probe/count"].map(|path| {
        [(&[][..], 1001, 413), (&[], 5, 408), (&["Content-Length: 9"], 5, 408)].map(
            |(headers, size, status)| {
                let mut call = fixture.begin("POST", path, headers);
                call.send(&vec![b'x'; size]);
                (call, status)
            },
        )
    });
    for (call, status) in calls.as_flattened_mut() {
        assert_eq!(call.head().status, *status);
    }
    assert_eq!(fixture.begin("POST", "/probe/count", &["Content-Length: 1001"]).head().status, 413);
    fixture.await_executor("submitted_count", 0);
}

pub fn replies_are_compressed_and_flushed_at_a_pause(cell: Cell) {
    const GZIP: &str = "Accept-Encoding: gzip";
    let (fixture, gate) = (cell.start("compression = {}"), Gate::default());
    for path in ["whole?bytes=90000", "stream?bytes=90000", "stream?bytes=90000&length=90000"] {
        let reply = fixture.get_with(&format!("/probe/{path}"), &[GZIP]);
        assert_eq!(reply.header("content-encoding"), Some("gzip"), "{path}");
        let head = fixture.begin("HEAD", &format!("/probe/{path}"), &[GZIP]).head();
        let described = ["content-encoding", "content-length"].map(|name| head.header(name));
        assert_eq!(described, [Some("gzip"), None], "{path}");
        let mut text = Vec::new();
        flate2::read::GzDecoder::new(&reply.body[..]).read_to_end(&mut text).unwrap();
        assert!(text == [b'x'; 90_000], "{path}");
        assert!(fixture.get(&format!("/probe/{path}")).body == text, "{path}");
    }
    assert_eq!(fixture.get_with("/probe/hello", &[GZIP]).text(), "hello");

    let mut call = fixture.begin("GET", &gate.on("/probe/stream"), &[GZIP]);
    let (_pause, mut decoder) = (gate.arrival(), GzDecoder::new(Vec::new()));
    assert_eq!(call.head().header("content-encoding"), Some("gzip"));
    while decoder.get_ref() != b"xxxxx" {
        decoder.write_all(&call.receive()).and_then(|()| decoder.flush()).unwrap();
    }
}

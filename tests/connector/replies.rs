//! The framing of replies, and handlers that fail.

use crate::support::{Gate, Server};

#[test]
fn head_has_the_length_of_the_get_and_no_body() {
    let server = Server::with_probe("");
    let mut client = server.connect();
    for (target, length) in [
        ("/probe/hello", Some("5")),
        ("/probe/reply", Some("0")),
        ("/probe/reply?content-length=99", Some("99")),
        ("/probe/stream?length=5", Some("5")),
        ("/probe/stream?bytes=999999999999", None),
    ] {
        let head = client.request(&format!("HEAD {target}"), &[]).head();
        assert_eq!((head.status, head.header("content-length")), (200, length), "{target}");
    }
    assert_eq!(client.get("/probe/hello").text(), "hello");
}

#[test]
fn the_container_owns_the_framing() {
    let server = Server::with_probe("");
    let mut client = server.connect();
    for (query, status, length) in [
        ("status=204&body=x&content-length=1", 204, None),
        ("status=304&body=x&content-length=1", 304, None),
        ("status=205&body=x", 205, Some("0")),
        ("body=abc&content-length=1", 200, Some("3")),
        ("body=abc&content-length=9&transfer-encoding=chunked", 200, Some("3")),
    ] {
        let reply = client.get(&format!("/probe/reply?{query}"));
        let framing = (reply.header("content-length"), reply.header("transfer-encoding"));
        assert_eq!((reply.status, framing), (status, (length, None)), "{query}");
    }
    for interim in [100, 101, 103] {
        assert_eq!(client.get(&format!("/probe/reply?status={interim}")).status, 500);
    }
}

#[test]
fn there_is_a_date_and_no_server_header_and_names_can_be_title_case() {
    let reply = Server::start("connector.http.title_case_headers = true").get("/bench/hello");
    let mut names: Vec<&str> = reply.headers.iter().map(|(name, _)| &**name).collect();
    names.sort_unstable();
    assert_eq!(names, ["Content-Length", "Content-Type", "Date"]);
}

#[test]
fn a_panic_is_a_500_and_costs_nothing_else() {
    for dispatcher in ["all", "direct"] {
        let server = Server::with_probe(&format!(
            "[executor.default]\nmax_threads = 1\ndispatcher = '{dispatcher}'"
        ));
        let mut client = server.connect();
        for target in ["/probe/panic", "/probe/stream?end=panic"] {
            let reply = client.get(target);
            assert_eq!((reply.status, &*reply.text()), (500, "500 Internal Server Error\n"));
        }
        assert_eq!(client.get("/probe/hello").status, 200);
        server.await_log("the probe was asked to");
        server.await_status("/executors/default/submitted_count", 0);
    }
}

#[test]
fn a_short_stream_is_sent_whole_and_its_error_keeps_its_status() {
    let server = Server::with_probe("");
    assert_eq!(server.get("/probe/stream").header("content-length"), Some("5"));
    assert_eq!(server.get("/probe/stream?end=error").status, 409);
    assert_eq!(server.get("/probe/stream?length=6").status, 500);
    assert_eq!(server.get("/probe/stream?length=4").status, 500);
}

#[test]
fn a_flush_reaches_the_client_while_the_handler_runs() {
    let (server, gate) = (Server::with_probe(""), Gate::default());
    let mut client = server.connect();
    client.request(&format!("GET {}&flush", gate.on("/probe/stream")), &[]);
    let held = gate.arrival();
    client.head();
    assert_eq!(client.chunk().unwrap(), b"xxxxx");
    drop(held);
    assert_eq!(client.chunk().unwrap(), b"");
}

#[test]
fn a_reply_that_fails_midway_never_looks_complete() {
    let server = Server::with_probe("");
    for version in ["1.1", "1.0"] {
        for query in [
            "flush&end=panic",
            "flush&end=error",
            "bytes=1000000&end=error",
            "bytes=1000000&flush&length=1000000&end=error",
            "bytes=1000000&length=1000001",
            "bytes=1000001&length=1000000",
        ] {
            let mut client = server.connect();
            client.send(format!("GET /probe/stream?{query} HTTP/{version}\r\nHost: a\r\n\r\n"));
            assert!(client.try_reply().is_err(), "HTTP/{version} {query}");
        }
    }
}

#[test]
fn a_client_that_leaves_frees_the_thread_that_streams_to_it() {
    let server = Server::with_probe("");
    server.connect().request("GET /probe/stream?bytes=999999999999", &[]).head();
    server.await_status("/executors/default/submitted_count", 0);
    server.await_status("/connectors/http/connections", 0);
}

//! Each timeout, alone: the others stay at defaults that are longer than any test.

use crate::support::{Gate, Server};

fn server_with(key: &str) -> Server {
    Server::with_probe(
        &format!("[connector.http]\nhead_timeout = '1h'\nbody_timeout = '1h'\n{key} = '300ms'")
            .replacen(&format!("{key} = '1h'\n"), "", 1),
    )
}

#[test]
fn an_idle_connection_is_closed_quietly() {
    let server = server_with("keep_alive_timeout");
    let mut client = server.connect();
    client.get("/probe/hello");
    assert!(client.is_closed());
    assert!(!server.log().contains("WARN") && !server.log().contains("ERROR"));
}

#[test]
fn the_idle_timeout_spares_a_request_that_has_begun() {
    let (server, gate) = (server_with("keep_alive_timeout"), Gate::default());
    let (mut mid_head, mut running) = (server.connect(), server.connect());
    mid_head.get("/probe/hello");
    mid_head.send("GET /probe/hello HT");
    running.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    // This one's expiry shows that the timeout has passed for the others too.
    let mut clock = server.connect();
    clock.get("/probe/hello");
    assert!(clock.is_closed());
    drop(held);
    assert_eq!(running.reply().status, 200);
    assert_eq!(mid_head.send("TP/1.1\r\nHost: a\r\n\r\n").reply().status, 200);
}

#[test]
fn a_slow_head_gets_408_and_a_silent_client_a_close() {
    let server = server_with("head_timeout");
    let (mut kept_alive, mut silent, mut slow) =
        (server.connect(), server.connect(), server.connect());
    kept_alive.get("/probe/hello");
    assert_eq!(slow.send("GET / HTTP/1.1\r\nHost:").reply().status, 408);
    assert!(slow.is_closed() && silent.is_closed());
    assert_eq!(kept_alive.get("/probe/hello").status, 200);
    assert_eq!(kept_alive.send("GET /").reply().status, 408);
}

#[test]
fn a_stalled_body_gets_408_with_or_without_a_thread() {
    let server = server_with("body_timeout");
    for (length, sent) in [(10, 5), (1_000_000, 5), (1_000_000, 500_000)] {
        let mut client = server.connect();
        client
            .request("POST /probe/count", &[&format!("Content-Length: {length}")])
            .send(vec![0; sent]);
        let reply = client.reply();
        assert_eq!((reply.status, reply.header("connection")), (408, Some("close")));
    }
    server.await_status("/executors/default/submitted_count", 0);
}

#[test]
fn a_client_that_stops_reading_is_cut_off() {
    let server = server_with("write_timeout");
    server
        .site
        .write("webapps/files/public/big", vec![0; 64 << 20])
        .write("webapps/files/app.toml", "# static");
    server.await_status("/apps/files/state", "running");
    for target in ["/probe/stream?bytes=999999999999", "/files/big"] {
        let mut client = server.connect();
        client.request(&format!("GET {target}"), &[]).head();
        server.await_status("/connectors/http/connections", 0);
        server.await_status("/executors/default/submitted_count", 0);
    }
}

#[test]
fn a_client_that_reads_slowly_is_not_cut_off() {
    const SIP: usize = 24 << 10;
    const SIPS: usize = 40;
    const LENGTH: usize = 16 << 20;
    let server =
        Server::with_probe("[connector.http]\nwrite_timeout = '2s'\nhead_timeout = '100ms'");
    let mut client = server.connect();
    // Left to grow, the buffer would open its window in steps that take longer than the timeout.
    socket2::SockRef::from(client.stream()).set_recv_buffer_size(64 << 10).unwrap();
    client.request(&format!("GET /probe/stream?bytes={LENGTH}"), &[]).head();
    let (mut received, mut sipped) = (0, 0);
    // Far less than the kernel waits for before it reports room. Each 408 is a tick of the clock.
    for sip in 1..=SIPS {
        assert_eq!(server.connect().send("GET /").reply().status, 408);
        while sipped < sip * SIP {
            sipped += client.chunk().unwrap().len();
        }
    }
    while let length @ 1.. = client.chunk().unwrap().len() {
        received += length;
    }
    assert_eq!(sipped + received, LENGTH);
}

#[test]
fn a_discarded_body_does_not_start_the_head_timeout() {
    let server = server_with("head_timeout");
    let mut client = server.connect();
    assert_eq!(client.request("POST /nowhere", &["Content-Length: 2"]).reply().status, 404);
    client.send("ab");
    assert_eq!(server.connect().send("GET /").reply().status, 408);
    assert_eq!(server.connect().send("GET /").reply().status, 408);
    assert_eq!(client.get("/probe/hello").status, 200);
}

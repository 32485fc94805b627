//! Draining on SIGTERM and SIGINT.

use std::net::TcpStream;

use crate::support::{Gate, Server, Signal, eventually};

#[test]
fn a_drain_finishes_what_is_running_queued_or_half_sent() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut server, gate) =
            (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
        let [mut idle, mut running, mut queued, mut half_sent] = [(); 4].map(|()| server.connect());
        idle.get("/probe/hello");
        running.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
        let held = gate.arrival();
        half_sent.send("GET /probe/hello HTTP/1.1\r\n");
        queued.request("GET /probe/hello", &[]);
        server.await_status("/executors/default/queued", 1);

        server.signal(signal);
        eventually("it stops listening", || TcpStream::connect(server.address("http")).is_err());
        half_sent.send("Host: a\r\n\r\n");
        assert!(idle.is_closed());
        drop(held);
        for mut client in [running, queued, half_sent] {
            let reply = client.reply();
            assert_eq!((reply.status, reply.header("connection")), (200, Some("close")));
        }
        assert_eq!(server.wait().code(), Some(0));
    }
}

#[test]
fn a_hung_handler_is_named_and_left_at_the_deadline() {
    let (mut server, gate) = (Server::with_probe("shutdown_timeout = '200ms'"), Gate::default());
    let mut client = server.connect();
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let _held = gate.arrival();
    server.stop();
    assert!(client.is_closed());
    server.await_log("did not drain within shutdown_timeout: default-exec-");
    server.await_log("probe: GET /probe/hold");
}

#[test]
fn a_drain_under_load_answers_every_request_that_was_sent() {
    let mut server = Server::start("");
    let clients: Vec<_> = (0..16).map(|_| server.connect()).collect();
    std::thread::scope(|scope| {
        for mut client in clients {
            scope.spawn(move || {
                let mut replies = (0..1_000_000).map(|_| client.get("/bench/sleep?ms=1"));
                let last = replies
                    .find(|reply| reply.status != 200 || reply.header("connection").is_some());
                assert_eq!(last.unwrap().status, 200);
            });
        }
        eventually("there is load", || {
            server.status()["executors"]["default"]["completed"].as_u64() > Some(200)
        });
        server.stop();
    });
}

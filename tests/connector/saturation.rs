//! What happens when an executor is full, and what cannot fill it.

use std::io::Write;
use std::net::Shutdown;

use crate::support::{Client, Gate, Held, Server, Site, eventually};

const KINDS: [&str; 8] =
    ["adaptive", "tomcat", "jetty", "jdk", "fixed", "cached", "limited", "eager"];

pub fn occupy(server: &Server, gate: &Gate, path: &str) -> (Client, Held) {
    let mut client = server.connect();
    client.request(&format!("GET {}", gate.on(path)), &[]);
    (client, gate.arrival())
}

#[test]
fn every_kind_runs_handlers_on_named_threads_and_rejects_with_a_whole_503() {
    for kind in KINDS {
        let conf = format!("[executor.default]\nkind = '{kind}'\nmax_threads = 1\nqueue = 1");
        let (server, gate) = (Server::with_probe(&conf), Gate::default());
        assert_eq!(server.get("/probe/thread").text(), "default-exec-1");
        let (mut running, held) = occupy(&server, &gate, "/probe/hold");
        let mut queued = server.connect();
        queued.request("GET /probe/hello", &[]);
        server.await_status("/executors/default/queued", 1);

        let mut refused = server.connect();
        let reply = refused.get("/probe/hello");
        assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")), "{kind}");
        let figures = &server.status()["executors"]["default"];
        let counts = [
            "threads",
            "idle",
            "active",
            "queued",
            "submitted_count",
            "largest",
            "completed",
            "rejected",
        ];
        assert_eq!(
            counts.map(|key| figures[key].as_u64().unwrap()),
            [1, 0, 1, 1, 2, 1, 1, 1],
            "{kind}"
        );
        assert_eq!(figures["kind"], kind);
        server.await_log("probe: GET /probe/hold");

        drop(held);
        assert_eq!((running.reply().status, queued.reply().status), (200, 200));
        assert_eq!(refused.get("/probe/hello").status, 200);
    }
}

#[test]
fn direct_runs_handlers_on_the_io_thread() {
    let server = Server::with_probe("io_threads = 1\nexecutor.default.dispatcher = 'direct'");
    assert_eq!(server.get("/probe/thread").text(), "io-1");
    assert_eq!(server.status()["executors"]["default"]["completed"], 0);
}

#[test]
fn as_many_clients_as_threads_are_never_rejected() {
    let server =
        Server::with_probe("[executor.default]\nkind = 'fixed'\nmax_threads = 4\nqueue = 0");
    std::thread::scope(|scope| {
        for target in [
            "/probe/hello",
            "/probe/stream?flush",
            "/probe/stream?flush&length=5",
            "/probe/stream?bytes=70000",
        ] {
            let mut client = server.connect();
            scope.spawn(move || (0..300).for_each(|_| assert_eq!(client.get(target).status, 200)));
        }
    });
}

#[test]
fn the_queue_deadline_holds_while_every_thread_is_blocked() {
    let server = Server::with_probe("[executor.default]\nmax_threads = 1\nqueue_timeout = '100ms'");
    let _held = occupy(&server, &Gate::default(), "/probe/hold");
    assert_eq!(server.get("/probe/hello").status, 503);
    assert_eq!(server.status()["executors"]["default"]["expired"], 1);
}

#[test]
fn a_queued_request_whose_client_has_left_never_runs() {
    let (server, gate) = (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
    let (mut running, held) = occupy(&server, &gate, "/probe/hold");
    let (mut leaves, mut half_closes) = (server.connect(), server.connect());
    for client in [&mut leaves, &mut half_closes] {
        client
            .request(&format!("POST {}", gate.on("/probe/hold")), &["Content-Length: 2"])
            .send("hi");
    }
    server.await_status("/executors/default/queued", 2);
    drop(leaves);
    half_closes.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(half_closes.reply().status, 503);
    server.await_status("/executors/default/cancelled", 2);
    drop(held);
    running.reply();
    assert_eq!(server.status()["executors"]["default"]["completed"], 1);
}

#[test]
fn idle_and_slow_clients_and_small_uploads_hold_no_thread() {
    let server = Server::start("");
    let beginnings =
        ["", "GET / HT", "POST /bench/echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\nab"];
    let clients: Vec<Client> = (0..300).map(|_| server.connect()).collect();
    let _clients: Vec<Client> = (clients.into_iter().zip(beginnings.iter().cycle()))
        .map(|(mut client, beginning)| {
            client.send(beginning);
            client
        })
        .collect();
    server.await_status("/connectors/http/connections", 300);
    assert_eq!(server.get("/bench/hello").status, 200);
    assert_eq!(server.status()["executors"]["default"]["submitted_count"], 0);
}

#[test]
fn stalled_uploads_and_readers_cannot_take_every_thread() {
    let stalls = [
        "POST /probe/count HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n\r\nab",
        "POST /probe/count HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
        "POST /probe/count HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n",
        "GET /probe/stream?bytes=999999999999 HTTP/1.1\r\nHost: a\r\n\r\n",
    ];
    // `jdk` queues at its 10 core threads, so the limit is a part of those.
    for (kind, most) in [("tomcat", 150), ("jdk", 7)] {
        for stall in stalls {
            let server = Server::with_probe(&format!("executor.default.kind = '{kind}'"));
            let mut clients: Vec<Client> = (0..260).map(|_| server.connect()).collect();
            clients.iter_mut().for_each(|client| _ = client.send(stall));
            server.await_status("/executors/default/active", most);
            assert_eq!(server.get("/probe/hello").text(), "hello");
            drop(clients);
            server.await_status("/connectors/http/connections", 0);
            server.await_status("/executors/default/submitted_count", 0);
        }
    }
}

#[test]
fn a_stalled_stream_makes_way_for_one_that_is_waiting() {
    let server = Server::with_probe(
        "[executor.default]\nmax_threads = 2\n[connector.http]\nbody_timeout = '1h'",
    );
    let mut stalled = server.connect();
    stalled.request("POST /probe/count", &["Transfer-Encoding: chunked"]);
    server.await_status("/executors/default/active", 1);
    assert_eq!(server.get("/probe/stream?bytes=1000000").body.len(), 1_000_000);
    assert_eq!(stalled.reply().status, 408);
}

#[test]
fn an_app_whose_handlers_hang_leaves_the_others_answering() {
    let site = Site::new("executor.default.max_threads = 8");
    let server = site.add_probe("probe").write("webapps/probe/public/a.txt", "file").start();
    let gate = Gate::default();
    let mut clients: Vec<Client> = (0..20).map(|_| server.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| _ = client.request(&format!("GET {}", gate.on("/probe/hold")), &[]));
    let held: Vec<Held> = (0..6).map(|_| gate.arrival()).collect();
    server.await_status("/executors/default/held_back", 14);
    assert_eq!(server.get("/bench/hello").status, 200);
    assert_eq!(server.get("/bench/stream?kib=1000").body.len(), 1000 << 10);
    assert_eq!(server.get("/probe/a.txt").text(), "file");

    drop(held);
    let mut released = 6;
    eventually("all have had their turn", || {
        released += gate.arrived().iter().count();
        released == 20
    });
    assert!(clients.iter_mut().all(|client| client.reply().status == 200));
}

#[test]
fn an_app_alone_on_its_executor_may_use_all_of_it() {
    let site = Site::new("executor.own.max_threads = 8\napp.probe.executor = 'own'");
    let (server, gate) = (site.add_probe("probe").start(), Gate::default());
    let _held: Vec<_> = (0..8).map(|_| occupy(&server, &gate, "/probe/hold")).collect();
    assert_eq!(server.status()["executors"]["own"]["active"], 8);
    assert_eq!(server.get("/bench/hello").status, 200);
}

#[test]
fn an_upload_that_drips_makes_way_too() {
    let server = Server::with_probe("executor.default.max_threads = 2");
    let (mut drips, mut waits) = (server.connect(), server.connect());
    drips.request("POST /probe/count", &["Content-Length: 9999999"]);
    server.await_status("/executors/default/active", 1);
    waits.request("GET /probe/stream", &[]);
    server.await_status("/executors/default/held_back", 1);
    eventually("it has made way", || {
        let _ = drips.stream().write_all(b"x");
        server.status()["executors"]["default"]["held_back"] == 0
    });
    assert_eq!(waits.reply().status, 200);
}

#[test]
fn a_reload_resizes_a_hung_apps_share_and_does_not_renew_it() {
    let site = Site::new("executor.default.max_threads = 4");
    let (server, gate) = (site.add_probe("probe").start(), Gate::default());
    let mut hung: Vec<_> = (0..3).map(|_| occupy(&server, &gate, "/probe/hold")).collect();
    assert!(server.reload("[executor.default]\nmax_threads = 6\nqueue_timeout = '31s'"));
    hung.push(occupy(&server, &gate, "/probe/hold"));
    let mut more = server.connect();
    more.request("GET /probe/hello", &[]);
    server.await_status("/executors/default/held_back", 1);

    assert!(server.reload("executor.default.max_threads = 4"));
    hung.pop();
    server.await_status("/executors/default/active", 3);
    assert_eq!(server.get("/bench/hello").status, 200);
    assert_eq!(server.status()["executors"]["default"]["held_back"], 1);
    hung.pop();
    assert_eq!(more.reply().status, 200);
}

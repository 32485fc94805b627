//! SIGHUP.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::{Client, Gate, Server};

#[test]
fn swapping_the_kind_under_load_drops_nothing() {
    let server = Server::start("");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = server.connect();
                for _ in (0..1_000_000).take_while(|_| !is_done.load(SeqCst)) {
                    assert_eq!(client.get("/bench/sleep?ms=1").status, 200);
                }
            });
        }
        let kinds = quaycat::executor::Kinds::default();
        for kind in kinds.names().iter().cycle().skip(1).take(20) {
            assert!(server.reload(&format!("executor.default.kind = '{kind}'")));
            assert_eq!(server.status()["executors"]["default"]["kind"], *kind);
        }
        is_done.store(true, SeqCst);
    });
    assert_eq!(server.status()["apps"]["bench"]["version"], 1);
}

#[test]
fn what_the_old_executor_had_accepted_still_runs() {
    let (server, gate) = (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
    let (mut running, mut queued) = (server.connect(), server.connect());
    running.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    queued.request("GET /probe/hello", &[]);
    server.await_status("/executors/default/queued", 1);
    assert!(server.reload("executor.default.kind = 'jetty'"));
    assert_eq!(server.get("/probe/hello").status, 200);
    drop(held);
    assert_eq!((running.reply().status, queued.reply().status), (200, 200));
}

#[test]
fn a_resize_starts_what_was_queued() {
    let (server, gate) = (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
    let mut clients = [(); 2].map(|()| server.connect());
    clients
        .iter_mut()
        .for_each(|client| _ = client.request(&format!("GET {}", gate.on("/probe/hold")), &[]));
    let _first = gate.arrival();
    server.await_status("/executors/default/queued", 1);
    assert!(server.reload("executor.default.max_threads = 2"));
    gate.arrival();
}

#[test]
fn a_bad_file_changes_nothing() {
    let server = Server::start("");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("connector.more.listen = '{}'", taken.local_addr().unwrap());
    for mistake in ["nonsense = 1", &in_use, "access_log.file = 'server.toml/log'"] {
        assert!(
            !server
                .reload(&format!("executor.default.kind = 'jetty'\nmax_body_size = 1\n{mistake}"))
        );
        assert_eq!(server.status()["executors"]["default"]["kind"], "tomcat");
        assert_eq!(server.connect().post("/bench/echo", "hello").status, 200);
    }
}

#[test]
fn limits_filters_hosts_apps_and_connectors_follow_the_file() {
    let server = Server::start("");
    let mut kept = server.connect();
    server.site.write("shop/ROOT/public/index.html", "shop");
    assert!(server.reload(
        "max_body_size = 1
         connector.more.listen = '127.0.0.1:0'
         app.second.builtin = 'workload'
         host.'shop.test'.webapps = 'shop'
         filter = [{ type = 'headers', set = { x-added = 'yes' } }]"
    ));
    assert_eq!(kept.post("/bench/echo", "hello").status, 413);
    let more = server.status()["connectors"]["more"]["address"].as_str().unwrap().parse().unwrap();
    assert_eq!(Client::connect(more).get("/second/hello").header("x-added"), Some("yes"));
    assert_eq!(server.connect().request("GET /", &["Host: shop.test"]).reply().text(), "shop");

    assert!(server.reload(""));
    assert!(TcpStream::connect(more).is_err());
    let gone = server.get("/second/hello");
    assert_eq!((gone.status, gone.header("x-added")), (404, None));
}

#[test]
fn a_port_moves_between_interfaces_and_stays_this_servers_alone() {
    let server = Server::start("connector.more.listen = '127.0.0.1:0'");
    let more = server.address("more");
    let on = |interface: &str| format!("connector.more.listen = '{interface}:{}'", more.port());
    assert!(!server.reload(&format!("{}\naccess_log.file = 'server.toml/log'", on("0.0.0.0"))));
    for (interface, is_everywhere) in [("0.0.0.0", true), ("127.0.0.1", false), ("0.0.0.0", true)] {
        assert_eq!(Client::connect(more).get("/bench/hello").status, 200);
        assert!(server.reload(&on(interface)));
        assert_eq!(Client::connect(more).get("/bench/hello").status, 200);
        assert_eq!(TcpStream::connect(("127.0.0.2", more.port())).is_ok(), is_everywhere);
        assert!(TcpListener::bind(more).is_err());
    }
}

#[test]
fn taking_the_admin_ports_address_says_that_it_needs_a_restart() {
    let server = Server::start("");
    let admin = server.address("admin");
    assert!(!server.reload(&format!("connector.more.listen = '{admin}'")));
    server.await_log(&format!("while this server listens on {admin}"));
    server.await_log("restart the server");
}

//! Two builds of one app never run in one process.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::{Gate, Server, Site, build_app, eventually, probe_library};

fn ledger(keys: &str) -> Server {
    let (site, library) = (Site::new(""), build_app("tests/apps/ledger", "ledger"));
    site.write("webapps/ledger/lib/ledger.so", fs::read(library).unwrap());
    site.write("webapps/ledger/app.toml", keys).start()
}

fn is_in_the_server(server: &Server) -> bool {
    server.get("/ledger/pid").text() == server.pid().to_string()
}

#[test]
fn a_new_build_serves_from_a_child_until_the_old_one_has_stopped() {
    let (server, gate) = (Server::with_probe(""), Gate::default());
    let mut old = server.connect();
    old.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    let reply = server.get("/probe/session");
    let cookie =
        format!("Cookie: {}", reply.header("set-cookie").unwrap().split(';').next().unwrap());
    let count = || server.connect().request("GET /probe/session", &[&cookie]).reply().text();

    server.site.rebuild("probe/lib/probe.so");
    server.await_status("/apps/probe/process/state", "running");
    assert_eq!(count(), "2");
    assert!(!server.log().contains("has moved"));

    drop(held);
    assert_eq!(old.reply().text(), "released");
    server.await_status("/apps/probe/process", ());
    server.await_status("/draining", serde_json::json!([]));
    assert_eq!(count(), "3");
    assert_eq!(server.status()["apps"]["probe"]["version"], 2);
}

#[test]
fn a_new_build_rescues_an_app_whose_handlers_hang_on_every_thread() {
    let conf = "executor.default.max_threads = 2\ndeploy.drain_timeout = '100ms'";
    let (server, gate) = (Server::with_probe(conf), Gate::default());
    let _hung = [(); 2].map(|()| {
        let mut client = server.connect();
        client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
        (client, gate.arrival())
    });
    server.site.rebuild("probe/lib/probe.so");
    server.await_log("(deploy.drain_timeout)");
    assert_eq!(server.get("/probe/hello").status, 200);
    assert_eq!(server.status()["apps"]["probe"]["process"]["state"], "running");
}

#[test]
fn an_app_stays_in_its_child_while_a_thread_of_an_earlier_build_runs() {
    let server = ledger("params.writer = true");
    server.site.rebuild("ledger/lib/ledger.so");
    server.await_log("an earlier build has left threads running");
    assert!(!is_in_the_server(&server));

    // Nor does undeploying it end that thread.
    fs::rename(server.site.path("webapps/ledger"), server.site.path("away")).unwrap();
    server.await_status("/apps/ledger", ());
    fs::rename(server.site.path("away"), server.site.path("webapps/ledger")).unwrap();
    server.await_status("/apps/ledger/state", "running");
    assert!(!is_in_the_server(&server));
}

#[test]
fn an_old_builds_thread_locals_are_dropped_before_the_new_one_moves_in() {
    let server = ledger("params.connections = 'thread'");
    assert_eq!(server.get("/ledger/add?id=1").status, 200);
    let opened = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
        let files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        files.filter(|file| file.ends_with("ledger.sqlite")).count()
    };
    assert_eq!(opened(), 2);
    server.site.rebuild("ledger/lib/ledger.so");
    server.await_log("has moved");
    assert_eq!(opened(), 1);
    eventually("it answers from there", || is_in_the_server(&server));
}

#[test]
fn the_same_build_and_an_app_that_may_overlap_need_no_child() {
    let server = ledger("");
    server.site.write("webapps/ledger/app.toml", "redeploy = 'overlap'");
    server.await_status("/apps/ledger/version", 2);
    server.site.rebuild("ledger/lib/ledger.so");
    server.await_status("/apps/ledger/version", 3);
    assert!(is_in_the_server(&server));
    assert!(!server.log().contains("child"));
}

#[test]
fn an_embedded_server_has_no_child_and_so_keeps_the_build_that_it_runs() {
    let site = Site::new("webapps = 'webapps'\nadmin.enabled = false");
    site.write("webapps/embedded/lib/probe.so", fs::read(probe_library()).unwrap());
    let builder = quaycat::Server::builder().conf(site.path("server.toml"));
    let server = builder.set("connector.http.listen=127.0.0.1:0").start().unwrap();
    let version = || {
        crate::support::Client::connect(server.address("http").unwrap())
            .get("/embedded/version")
            .text()
    };
    site.rebuild("embedded/lib/probe.so");
    site.write("webapps/embedded/app.toml", "params.version = 2");
    server.reload().ok();
    assert_eq!(version(), "none");
    site.write("webapps/embedded/app.toml", "params.version = 3\nredeploy = 'overlap'");
    eventually("it is redeployed", || version() == "3");
}

#[test]
fn an_app_that_the_server_has_no_room_for_runs_in_a_child() {
    let site = Site::new("");
    // It takes every thread-local key that the loader would allow.
    let source = r#"
        unsafe extern "C" { fn pthread_key_create(key: *mut u32, drop: usize) -> i32; }
        extern "C" fn take_keys() { for _ in 0..600 { unsafe { pthread_key_create(&mut 0, 0) }; } }
        #[used] #[unsafe(link_section = ".init_array")] static RUN: extern "C" fn() = take_keys;
    "#;
    site.write("greedy.rs", source).write("webapps/greedy/lib/.keep", "");
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["--crate-type=cdylib", "--out-dir=webapps/greedy/lib", "greedy.rs"]);
    crate::support::run(rustc.current_dir(site.path("")));
    let server = site.start();
    site.add_probe("probe").write("webapps/probe/app.toml", "#");
    server.await_log("no room for another library");
    assert_eq!(server.get("/probe/hello").status, 200);
}

#[test]
fn a_new_build_that_hangs_as_it_starts_is_killed_at_the_start_timeout() {
    let (server, gate) = (ledger(""), Gate::default());
    assert!(server.reload("deploy.start_timeout = '3s'"));
    server.site.write("ledger.toml", format!("params.gate = {}", &gate.on("")["?gate=".len()..]));
    server.site.rebuild("ledger/lib/ledger.so");
    fs::rename(server.site.path("ledger.toml"), server.site.path("webapps/ledger/app.toml"))
        .unwrap();
    gate.arrival().await_close();
    assert_eq!(server.get("/ledger/check").text(), "ok");
}

#[test]
fn a_build_that_the_old_one_locks_out_of_its_database_is_tried_again() {
    let (server, is_done) = (ledger(""), AtomicBool::new(false));
    let keep_locked = || {
        let mut client = server.connect();
        for _ in (0..2000).take_while(|_| !is_done.load(SeqCst)) {
            assert_eq!(client.get("/ledger/lock").status, 200);
        }
    };
    std::thread::scope(|scope| {
        let _clients = [(); 3].map(|()| scope.spawn(keep_locked));
        server.site.rebuild("ledger/lib/ledger.so");
        // It may get the lock by luck. Whether a second try fits its pause depends on the machine.
        eventually("it has started or been tried again", || {
            let log = server.log();
            log.contains("redeployed ledger") || log.contains("tried again, with its requests held")
        });
        is_done.store(true, SeqCst);
        server.await_status("/apps/ledger/version", 2);
    });
}

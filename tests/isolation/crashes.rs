//! A crash costs only the requests that its app had in flight.

use std::fs;

use crate::rig::{
    ISOLATED, child_pid, cookie, events, get_with, shop, shop_site, signal, under_load,
};
use crate::support::{Gate, Signal, Site, Tmpfs, eventually};

#[test]
fn no_kind_of_crash_troubles_a_neighbour_under_load() {
    let crashes = [
        ("segfault", "SIGSEGV"),
        ("abort", "SIGABRT"),
        ("overflow", "SIGABRT"),
        ("exit", "exit status: 3"),
        ("greed", "over its memory limit of 64.0 MiB"),
    ];
    let server = shop("memory_limit = '64MiB'");
    under_load(&server, "/bench/hello", || {
        for (earlier, (means, ending)) in crashes.into_iter().enumerate() {
            // Leaves a pooled connection, on which a GET must still not be sent twice.
            let mut client = server.connect();
            let before = client.get("/shop/pid").text();
            assert_eq!(client.get(&format!("/shop/crash?by={means}")).status, 502, "{means}");
            server.await_status("/apps/shop/process/restarts", earlier + 1);
            server.await_status("/apps/shop/process/state", "running");
            assert_ne!(child_pid(&server).to_string(), before);
            let process = &server.status()["apps"]["shop"]["process"];
            assert!(process["last_exit"].as_str().unwrap().contains(ending), "{process}");
        }
    });
    assert_eq!(events(&server.site), ["started"; 6]);
    server.await_log("has overflowed its stack");
}

#[test]
fn a_session_outlives_a_crash_and_is_let_go_at_once() {
    let (server, gate) = (shop("[sessions]\nwait = '1h'"), Gate::default());
    let visitor = cookie(&server.get("/shop/session"));
    let (mut holder, mut waiter) = (server.connect(), server.connect());
    holder.request(&format!("GET {}&by=segfault", gate.on("/shop/crash")), &[&visitor]);
    let held = gate.arrival();
    waiter.request("GET /shop/session", &[&visitor]);
    server.await_status("/executors/default~1shop/active", 2);
    drop(held);
    assert_eq!((holder.reply().status, waiter.reply().status), (502, 502));
    assert_eq!(get_with(&server, "/shop/session", &visitor).text(), "2");
}

#[test]
fn a_restart_runs_what_was_deployed_whatever_is_in_webapps_now() {
    let site = shop_site(ISOLATED);
    let server = site.write("webapps/shop/app.toml", "params.version = 'one'").start();
    site.write("webapps/shop/lib/reckless.so", "not a library");
    site.write("webapps/shop/app.toml", "params.version = 'two'");
    eventually("the new version is refused", || {
        server.status()["apps"]["shop"]["error"].is_string()
    });
    assert_eq!(server.get("/shop/crash?by=abort").status, 502);
    assert_eq!(server.get("/shop/version").text(), "one");
}

#[test]
fn a_restart_runs_the_servers_own_binary_after_that_is_replaced() {
    let site = shop_site(ISOLATED);
    // Beside the original, since a link cannot cross file systems.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = folder.path().join("quaycat");
    fs::hard_link(env!("CARGO_BIN_EXE_quaycat"), &binary).unwrap();
    let mut command = std::process::Command::new(&binary);
    let server = site.start_command(command.current_dir(site.path("")).args(Site::arguments()));
    fs::remove_file(&binary).unwrap();
    fs::write(&binary, "another program").unwrap();
    assert_eq!(server.get("/shop/crash?by=abort").status, 502);
    assert_eq!(server.get("/shop/version").text(), "none");
}

#[test]
fn files_that_no_filter_wants_are_served_while_the_app_is_down() {
    let site = shop_site(ISOLATED);
    for file in ["index.html", "css/site.css", "secret/plan.txt"] {
        site.write(&format!("webapps/shop/public/{file}"), file);
    }
    let server = site.start();
    site.write("webapps/shop/public/later.txt", "later");
    assert_eq!(server.get("/shop/later.txt").text(), "later");
    assert_eq!(server.get("/shop/secret/plan.txt").status, 403);

    site.write("work/data/shop/refuse", "");
    assert_eq!(server.get("/shop/crash?by=abort").status, 502);
    server.await_status("/apps/shop/process/state", "backing_off");
    assert_eq!(server.get("/shop/secret/plan.txt").status, 503);
    assert_eq!(server.get("/shop/").text(), "index.html");
    assert_eq!(server.get("/shop/css/site.css").text(), "css/site.css");
    assert_eq!(server.status()["executors"]["default/shop"]["threads"], 0);
    server.await_log("the data folder says not to start");

    fs::remove_file(site.path("work/data/shop/refuse")).unwrap();
    eventually("the app is back", || server.get("/shop/pid").status == 200);
}

#[test]
fn a_request_that_the_dead_child_never_read_goes_to_the_next() {
    let (server, in_flight) = (shop(""), r#"quaycat_requests_in_flight{app="shop"} 1"#);
    let mut client = server.connect();
    let child = client.get("/shop/pid").text().parse().unwrap();
    signal(child, Signal::STOP);
    let is_frozen = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
    };
    let threads = || fs::read_dir(format!("/proc/{child}/task")).unwrap().flatten();
    eventually("the child is frozen", || threads().all(is_frozen));
    client.request("POST /shop/session", &[]);
    eventually("the request is sent", || server.admin("/metrics").text().contains(in_flight));
    signal(child, Signal::KILL);
    assert_eq!(client.reply().text(), "1");
}

#[test]
fn a_child_restarts_on_a_full_disk() {
    let site = shop_site(ISOLATED);
    let mounted = Tmpfs::with(&site.path("work"), 128, |disk| {
        let server = site.start();
        let first = child_pid(&server);
        disk.fill();
        assert_eq!(server.get("/shop/crash?by=abort").status, 502);
        server.await_status("/apps/shop/process/restarts", 1);
        server.await_status("/apps/shop/process/state", "running");
        assert_ne!(child_pid(&server), first);
    });
    if let Err(error) = mounted {
        eprintln!("skipped: this user may not mount a tmpfs: {error}");
    }
}

//! Starting, redeploying, reloading and stopping a child.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, kill_process_group};

use crate::rig::{ISOLATED, child_pid, events, is_alive, shop, shop_site, signal, under_load};
use crate::support::{Gate, Server, Signal, Site, eventually};

/// Replaces `app.toml` in one step.
fn redeploy(server: &Server, manifest: &str) {
    let site = server.site.write("next.toml", manifest);
    fs::rename(site.path("next.toml"), site.path("webapps/shop/app.toml")).unwrap();
}

/// The server's descriptors and threads, and its scratch folders.
fn holdings(server: &Server) -> (usize, u64, usize) {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count();
    let own = fs::read_dir(server.site.path("work/tmp")).unwrap().next().unwrap().unwrap();
    (descriptors, server.proc_status("Threads"), fs::read_dir(own.path()).unwrap().count())
}

#[test]
fn redeploys_leave_no_gap_and_nothing_behind() {
    const REDEPLOYS: usize = 20;
    let server = shop("idle_connections = 0\n[deploy]\nscan_interval = '10ms'");
    let (at_rest, first) = (holdings(&server), child_pid(&server));
    under_load(&server, "/shop/version", || {
        for version in 1..=REDEPLOYS {
            redeploy(&server, &format!("params.version = '{version}'"));
            eventually("it is serving", || {
                server.get("/shop/version").text() == version.to_string()
            });
        }
    });
    eventually("the server is at rest", || {
        let now = holdings(&server);
        now.0 <= at_rest.0 && now.1 <= at_rest.1 && now.2 == at_rest.2
    });
    assert!(!is_alive(first));
    assert_eq!(events(&server.site).iter().filter(|event| *event == "stopped").count(), REDEPLOYS);
    assert!(!server.log().contains("ERROR") && !server.log().contains("WARN"));
}

#[test]
fn an_old_version_finishes_its_streamed_reply() {
    let site = Site::new("[app.shop]\nisolation = 'process'\nstop_timeout = '1ms'");
    let (server, gate) = (site.add_probe("shop").start(), Gate::default());
    let mut client = server.connect();
    client.request(&format!("GET {}&flush=1", gate.on("/shop/stream")), &[]).head();
    let held = gate.arrival();
    assert_eq!(client.chunk().unwrap(), b"xxxxx");
    for version in [2, 3] {
        redeploy(&server, &format!("params.version = '{version}'"));
        server.await_status("/apps/shop/version", version);
    }
    drop(held);
    assert_eq!(client.chunk().unwrap(), b"");
}

#[test]
fn a_version_that_fails_to_start_leaves_the_old_one_and_says_why() {
    let server = shop("");
    let serving = child_pid(&server);
    redeploy(&server, "params.refuse = 'the till is empty'");
    let error = || server.status()["apps"]["shop"]["error"].as_str().map(str::to_owned);
    eventually("it is refused", || error().is_some());
    assert!(error().unwrap().contains("the till is empty"), "{:?}", error());
    assert_eq!(child_pid(&server), serving);
}

#[test]
fn signals_to_the_terminal_or_the_whole_service_drain_and_run_the_stop_hooks() {
    for sent in [Signal::INT, Signal::TERM] {
        let (site, gate) = (shop_site(ISOLATED), Gate::default());
        let mut server =
            site.start_command(site.quaycat().args(Site::arguments()).process_group(0));
        let (child, mut client) = (child_pid(&server), server.connect());
        client.request(&format!("GET {}", gate.on("/shop/crash")), &[]);
        let held = gate.arrival();
        signal(child, sent);
        kill_process_group(Pid::from_raw(server.pid() as i32).unwrap(), sent).unwrap();
        server.await_log("draining");
        assert_eq!(events(&site), ["started"]);
        drop(held);
        assert_eq!(client.reply().text(), "survived");
        assert!(server.wait().success());
        assert_eq!(events(&site), ["started", "stopped"]);
        assert!(!is_alive(child));
    }
}

#[test]
fn not_even_a_frozen_child_outlives_a_killed_server() {
    let server = shop("");
    let child = child_pid(&server);
    signal(child, Signal::STOP);
    server.signal(Signal::KILL);
    eventually("the child is gone", || !is_alive(child));
}

#[test]
fn a_reload_reaches_the_running_child() {
    let conf = |keys| format!("{ISOLATED}executor = 'own'\n[executor.own]\n{keys}");
    let server = shop_site(&conf("max_threads = 3")).start();
    let (child, status) = (child_pid(&server), server.status());
    assert_eq!(status["apps"]["shop"]["executor"], "own/shop");
    assert_eq!(status["executors"]["own/shop"]["max_threads"], 3);
    assert!(server.reload(&conf("max_threads = 7")));
    server.await_status("/executors/own~1shop/max_threads", 7);
    assert!(server.reload(&conf("kind = 'jetty'\ndispatcher = 'direct'")));
    server.await_status("/executors/own~1shop/kind", "jetty");
    server.await_status("/executors/own~1shop/dispatcher", "direct");
    assert_eq!(child_pid(&server), child);
}

#[test]
fn a_frozen_child_is_still_shown_and_warned_of() {
    let site = shop_site(&format!("stuck_request_warning = '1s'\n{ISOLATED}"));
    let (server, gate) = (site.start(), Gate::default());
    let (child, mut client) = (child_pid(&server), server.connect());
    client.request(&format!("GET {}", gate.on("/shop/crash")), &[]);
    let held = gate.arrival();
    server.await_status("/executors/default~1shop/active", 1);
    signal(child, Signal::STOP);
    server.await_log("a request may be stuck: default/shop-exec-");
    assert_eq!(server.status()["executors"]["default/shop"]["active"], 1);
    signal(child, Signal::CONT);
    drop(held);
    assert_eq!(client.reply().status, 200);
    server.await_status("/executors/default~1shop/completed", 2);
}

#[test]
fn the_sockets_are_private_however_long_the_path_of_work() {
    let work = "w".repeat(200);
    let server = shop_site(&format!("work = '{work}'\n{ISOLATED}")).start();
    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", child_pid(&server))).unwrap();
    let folder = arguments.split_terminator('\0').next_back().unwrap();
    assert!(folder.contains(&work), "{folder}");
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_request_to_a_frozen_child_is_dropped_when_its_client_leaves() {
    let server = shop("");
    let child = child_pid(&server);
    signal(child, Signal::STOP);
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-s", "--noproxy", "*", protocol, &server.url("/shop/pid")]);
        let client = crate::support::Daemon::start(&mut curl);
        server.await_status("/apps/shop/requests/in_flight", 1);
        drop(client);
        server.await_status("/apps/shop/requests/in_flight", 0);
    }
    signal(child, Signal::CONT);
    assert_eq!(child_pid(&server), child);
    assert!(!server.log().contains("its program"));
}

/// The server may be sending a request on one, and could not send that again.
#[test]
fn a_child_cuts_no_idle_connection_to_make_room() {
    let conf = "app.probe.isolation = 'process'";
    let server = Server::with_probe(conf);
    let mut uploads = [(); 8].map(|()| server.connect());
    for upload in &mut uploads {
        upload.request("POST /probe/count", &["Content-Length: 1000001"]);
        upload.send("x".repeat(1_000_000));
    }
    server.await_status("/executors/default~1probe/active", 8);
    for mut upload in uploads {
        assert_eq!(upload.send("x").reply().text(), "1000001");
    }
    server.await_status("/buffer_memory/used_bytes", 0);
    let lowered = "buffer_memory = '256KiB'\nexecutor.default.max_threads = 50";
    assert!(server.reload(&format!("{conf}\n{lowered}")));
    server.await_status("/executors/default~1probe/max_threads", 50);
    assert!(!server.log().contains("is used up"));
}

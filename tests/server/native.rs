//! Native apps: replacing them under load, and versions that cannot start.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::{Gate, Server, Site, eventually, probe_library};

const QUICK: &str = "deploy.scan_interval = '10ms'";

fn set_version(site: &Site, version: u32) {
    site.write("manifest", format!("params.version = {version}"));
    fs::rename(site.path("manifest"), site.path("webapps/probe/app.toml")).unwrap();
}

#[test]
fn redeploys_under_load_lose_no_request_and_no_session_update() {
    let server = Server::with_probe(QUICK);
    let cookie = format!(
        "Cookie: {}",
        server.get("/probe/session").header("set-cookie").unwrap().split(';').next().unwrap()
    );
    let is_done = AtomicBool::new(false);
    let counted: usize = std::thread::scope(|scope| {
        let count = || {
            let mut client = server.connect();
            let replies = (0..1_000_000).take_while(|_| !is_done.load(SeqCst));
            replies
                .inspect(|_| {
                    assert_eq!(client.request("GET /probe/session", &[&cookie]).reply().status, 200)
                })
                .count()
        };
        let clients = [(); 4].map(|()| scope.spawn(count));
        for version in 1..=10 {
            set_version(&server.site, version);
            eventually("it is redeployed", || {
                server.get("/probe/version").text() == version.to_string()
            });
        }
        is_done.store(true, SeqCst);
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    assert_eq!(
        server.connect().request("GET /probe/session", &[&cookie]).reply().text(),
        (counted + 2).to_string()
    );
}

#[test]
fn sessions_survive_a_restart() {
    let mut server = Server::with_probe("");
    let cookie = format!(
        "Cookie: {}",
        server.get("/probe/session").header("set-cookie").unwrap().split(';').next().unwrap()
    );
    server.stop();
    assert_eq!(
        server.site.start().connect().request("GET /probe/session", &[&cookie]).reply().text(),
        "2"
    );
}

#[test]
fn a_request_in_the_old_version_finishes_while_the_new_one_serves() {
    let (server, gate) = (Server::with_probe(QUICK), Gate::default());
    let mut client = server.connect();
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    set_version(&server.site, 2);
    eventually("it is redeployed", || server.get("/probe/version").text() == "2");
    drop(held);
    assert_eq!(client.reply().text(), "released");
}

#[test]
fn the_conf_overrides_a_parameter_of_the_app() {
    let server = Server::with_probe("app.probe.params.version = 'conf'");
    set_version(&server.site, 2);
    server.await_status("/apps/probe/version", 2);
    assert_eq!(server.get("/probe/version").text(), "conf");
}

#[test]
fn overwriting_or_losing_the_library_in_place_is_harmless() {
    let server = Server::with_probe(QUICK);
    let library = fs::read(probe_library()).unwrap();
    let error = || server.status()["apps"]["probe"]["error"].take();
    let mut seen = error();
    for content in [Some(&library[..library.len() / 2]), Some(b"not a library"), None] {
        match content {
            Some(content) => _ = server.site.write("webapps/probe/lib/probe.so", content),
            None => fs::remove_file(server.site.path("webapps/probe/lib/probe.so")).unwrap(),
        }
        eventually("it says why", || error() != seen);
        seen = error();
        assert_eq!(server.get("/probe/hello").text(), "hello");
    }
    server.await_log("its old version is still serving");
    server.site.add_probe("probe");
    server.await_status("/apps/probe/error", ());
}

//! An old version whose request never ends is listed, and is stopped at `deploy.drain_timeout`.

use std::fs;
use std::path::Path;

use crate::support::{Client, Gate, Held, Server, Site, build_app, eventually};

/// A program that holds each request at the gate that its query names.
const PROGRAM: &str = "
import http.server, os, socket
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        socket.create_connection(('127.0.0.1', int(self.path.split('=')[1]))).recv(1)
http.server.ThreadingHTTPServer(('127.0.0.1', int(os.environ['PORT'])), Handler).serve_forever()
";

const IN_PROCESS: &str = "";
const ISOLATED: &str = "isolation = 'process'";
const COMMAND: &str = "command = ['/usr/bin/python3', 'hold.py']";

/// A server whose app `shop` has these keys, with one request of it that hangs.
struct Hung {
    server: Server,
    client: Client,
    /// The app's own process, if it has one.
    pid: Option<u64>,
    held: Held,
}

fn hang(keys: &str, drain_timeout: &str) -> Hung {
    let site = Site::new(&format!("deploy.drain_timeout = '{drain_timeout}'"));
    site.write("webapps/shop/app.toml", keys);
    if keys == COMMAND {
        site.write("webapps/shop/hold.py", PROGRAM);
    } else {
        let library = build_app("tests/apps/reckless", "reckless");
        site.write("webapps/shop/lib/reckless.so", fs::read(library).unwrap());
    }
    let (server, gate) = (site.start(), Gate::default());
    let mut client = server.connect();
    client.request(&format!("GET {}", gate.on("/shop/crash")), &[]);
    let pid = server.status()["apps"]["shop"]["process"]["pid"].as_u64();
    Hung { held: gate.arrival(), server, client, pid }
}

fn redeploy(site: &Site) {
    let manifest = fs::read_to_string(site.path("webapps/shop/app.toml")).unwrap();
    site.write("webapps/shop/app.toml", format!("{manifest}\nparams.version = 2"));
}

fn undeploy(site: &Site) {
    fs::rename(site.path("webapps/shop"), site.path("removed")).unwrap();
}

#[test]
fn an_old_version_is_listed_until_its_request_ends() {
    for keys in [IN_PROCESS, ISOLATED, COMMAND] {
        for replace in [redeploy, undeploy] {
            let Hung { server, pid, held, client: _client } = hang(keys, "1h");
            replace(&server.site);
            server.await_status("/draining/0/app", "shop");
            let listed = &server.status()["draining"][0];
            assert_eq!(listed["version"], 1);
            assert_eq!(server.status()["requests"]["in_flight"], 1);
            if keys == ISOLATED {
                server.await_status("/executors/default~1shop/active", 1);
            }
            assert_eq!(listed["process"]["pid"].as_u64(), pid);
            drop(held);
            server.await_status("/draining", serde_json::json!([]));
        }
    }
}

#[test]
fn an_old_version_that_hangs_is_stopped_at_the_drain_timeout() {
    for keys in [IN_PROCESS, ISOLATED, COMMAND] {
        for replace in [redeploy, undeploy] {
            let Hung { server, mut client, pid, held: _held } = hang(keys, "200ms");
            assert_eq!(pid.is_none(), keys == IN_PROCESS);
            replace(&server.site);
            server.await_log("(deploy.drain_timeout)");
            assert_eq!(client.reply().status, 504, "{keys}");
            match pid {
                Some(pid) => eventually("its process is gone", || {
                    !Path::new(&format!("/proc/{pid}")).exists()
                }),
                None => eventually("its stop hook has run", || {
                    let events = fs::read_to_string(server.site.path("work/data/shop/events"));
                    events.unwrap().contains("stopped")
                }),
            }
            server.await_status("/draining", serde_json::json!([]));
        }
    }
}

#[test]
fn threads_that_hang_in_an_old_version_are_replaced_at_the_drain_timeout() {
    let conf = "deploy.drain_timeout = '200ms'\nexecutor.default.max_threads = 1";
    let (server, gate) = (Server::with_probe(conf), Gate::default());
    let mut hung = Vec::new();
    for version in ["2", "3"] {
        let mut client = server.connect();
        client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
        hung.push(gate.arrival());
        assert!(server.reload(&format!("{conf}\napp.probe.params.version = {version}")));
        assert_eq!(client.reply().status, 504);
        assert_eq!(server.get("/probe/version").text(), version);
    }
    server.await_status("/executors/default/active", 2);
    drop(hung);
    server.await_status("/executors/default/threads", 1);
}

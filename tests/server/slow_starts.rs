//! Signals, probes and clients while an app is slow to start.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, kill_process};

use crate::support::{Client, Daemon, Server, Signal, Site, curl, eventually};

/// It never listens, and ends when the file `hold` is removed. Its limits are past our patience.
const SLOW: &str = "[app.slow]
    command = ['sh', '-c', 'echo $$ > pid; mv pid hold; while [ -e hold ]; do sleep 0.02; done']
    start_timeout = '100s'";

/// Waits until the slow app's program runs, and gives its folder in `/proc`.
fn await_slow_app(site: &Site) -> String {
    eventually("the app is starting", || site.path("hold").exists());
    format!("/proc/{}", fs::read_to_string(site.path("hold")).unwrap().trim())
}

fn await_end_of(process: &str) {
    let stat = Path::new(process).join("stat");
    eventually("its program ends", || {
        !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "))
    });
}

/// A server that has printed no addresses yet, and so listens on Unix sockets.
struct Starting {
    process: Daemon,
    site: Site,
}

impl Starting {
    fn new() -> Self {
        let site = Site::new(&format!(
            "shutdown_delay = '100s'
             connector.http.listen = 'unix:http.sock'
             admin.listen = 'unix:admin.sock'
             app.bench.builtin = 'workload'
             {SLOW}"
        ));
        let mut command = site.quaycat();
        command.args(["run", "--conf=server.toml"]).stdout(Stdio::null()).stderr(Stdio::null());
        Self { process: Daemon::start(&mut command), site }
    }

    fn get(&self, socket: &str, path: &str) -> String {
        let socket = self.site.path(socket);
        curl(&["--unix-socket", socket.to_str().unwrap(), &format!("http://localhost{path}")])
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }
}

#[test]
fn a_starting_server_is_live_but_not_ready_and_its_clients_wait() {
    let server = Starting::new();
    await_slow_app(&server.site);
    std::thread::scope(|scope| {
        let early = scope.spawn(|| server.get("http.sock", "/bench/hello"));
        server.signal(Signal::HUP);
        assert!(server.get("admin.sock", "/health/live").contains("UP"));
        assert!(server.get("admin.sock", "/health/ready").contains("the apps are starting"));
        assert!(server.get("admin.sock", "/metrics").contains("quaycat_ready 0"));
        fs::remove_file(server.site.path("hold")).unwrap();
        assert_eq!(early.join().unwrap(), "Hello, World!");
    });
    eventually("it is ready", || server.get("admin.sock", "/health/ready").contains("UP"));
}

#[test]
fn a_signal_ends_a_start() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Starting::new();
        let program = await_slow_app(&server.site);
        server.signal(signal);
        eventually("the server ends", || server.process.0.try_wait().unwrap().is_some());
        assert!(server.process.0.wait().unwrap().success());
        await_end_of(&program);
    }
}

#[test]
fn a_slow_app_holds_up_neither_a_new_port_nor_the_next_reload_nor_a_stop() {
    let mut server = Server::start("");
    server.site.write("server.toml", format!("connector.more.listen = '127.0.0.1:0'\n{SLOW}"));
    server.signal(Signal::HUP);
    let program = await_slow_app(&server.site);
    let address = || server.status()["connectors"]["more"]["address"].take();
    eventually("the port is open", || address().is_string());
    let more: SocketAddr = address().as_str().unwrap().parse().unwrap();
    assert_eq!(Client::connect(more).get("/bench/hello").status, 200);
    assert_eq!(Client::connect(more).get("/slow/").status, 503);
    assert_eq!(server.admin("/health/ready").status, 200);

    server.site.write("server.toml", format!("executor.default.kind = 'jetty'\n{SLOW}"));
    server.signal(Signal::HUP);
    server.await_status("/executors/default/kind", "jetty");
    server.stop();
    await_end_of(&program);
}

//! A scratch instance on disk, and the server process that runs it.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Client, Reply, basic, eventually};

/// The password that [`Server::admin`] logs in with.
pub const ADMIN_PASSWORD: &str = "open-sesame";

/// A folder with `server.toml` and `webapps/`.
#[derive(Clone)]
pub struct Site(Arc<TempDir>);

impl Site {
    /// Makes one with this conf.
    pub fn new(conf: &str) -> Self {
        let site = Self(Arc::new(tempfile::tempdir().unwrap()));
        site.write("server.toml", conf);
        fs::create_dir(site.path("webapps")).unwrap();
        site
    }

    /// A path within it.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Writes a file within it, making the folders.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Deploys the probe app, from `tests/apps/probe`, under this name.
    pub fn add_probe(&self, name: &str) -> &Self {
        self.write(
            &format!("webapps/{name}/lib/probe.so"),
            fs::read(super::probe_library()).unwrap(),
        )
    }

    /// Deploys the probe that is an axum app, from `tests/apps/async-probe`, under this name.
    pub fn add_async_probe(&self, name: &str) -> &Self {
        let library = fs::read(super::async_probe_library()).unwrap();
        self.write(&format!("webapps/{name}/lib/probe.so"), library)
    }

    /// Puts another build in place: other bytes are another library, with statics of its own.
    pub fn rebuild(&self, library: &str) {
        let path = self.path(&format!("webapps/{library}"));
        self.write("next.so", [fs::read(&path).unwrap(), vec![0]].concat());
        fs::rename(self.path("next.so"), path).unwrap();
    }

    /// The binary, to be run in this folder.
    pub fn quaycat(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quaycat"));
        command.current_dir(self.path(""));
        command
    }

    /// The arguments that run this site, with `http` and `admin` on free ports.
    pub fn arguments() -> [&'static str; 6] {
        [
            "run",
            "--conf=server.toml",
            "--set=webapps=webapps",
            "--set=connector.http.listen=127.0.0.1:0",
            "--set=admin.listen=127.0.0.1:0",
            "--set=app.bench.builtin=workload",
        ]
    }

    /// Starts a server, with the workload app at `/bench`.
    pub fn start(&self) -> Server {
        self.start_command(self.quaycat().args(Self::arguments()))
    }

    /// Starts a server with any command that ends up running one.
    pub fn start_command(&self, command: &mut Command) -> Server {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (banner, log) =
            (collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap()));
        let mut server = Server { site: self.clone(), child, banner, log };
        eventually("the server is up", || {
            assert!(server.child.try_wait().unwrap().is_none(), "the server did not start");
            server.banner().contains("\n  apps")
        });
        server
    }
}

fn collect(stream: impl Read + Send + 'static) -> Arc<Mutex<String>> {
    let text = Arc::new(Mutex::new(String::new()));
    let shared = text.clone();
    thread::spawn(move || {
        let mut stream = BufReader::new(stream);
        // Whole reads, so that a banner is seen all at once.
        while let Ok(piece @ [_, ..]) = stream.fill_buf() {
            let length = piece.len();
            shared.lock().unwrap().push_str(&String::from_utf8_lossy(piece));
            stream.consume(length);
        }
    });
    text
}

/// A running server. It is killed on drop, and its log is shown if the test has failed.
pub struct Server {
    /// Its folder.
    pub site: Site,
    child: Child,
    banner: Arc<Mutex<String>>,
    log: Arc<Mutex<String>>,
}

impl Server {
    /// Starts one on a new site with this conf.
    pub fn start(conf: &str) -> Self {
        Site::new(conf).start()
    }

    /// As [`start`](Self::start), with the probe app at `/probe`, and no workload app beside it.
    pub fn with_probe(conf: &str) -> Self {
        let site = Site::new(conf);
        site.add_probe("probe").start_command(site.quaycat().args(&Site::arguments()[..5]))
    }

    /// What it printed at the start, as text in either format of the log.
    pub fn banner(&self) -> String {
        let message = |line: &str| match serde_json::from_str::<Value>(line) {
            Ok(event) if event["target"] == "banner" => {
                format!("  {}\n", event["message"].as_str().unwrap())
            }
            _ => line.to_owned(),
        };
        self.stdout().split_inclusive('\n').map(message).collect()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.banner.lock().unwrap().clone()
    }

    /// Its log so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits until the log has this text.
    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    /// The address of a connector that it started with, or of `admin`.
    pub fn address(&self, connector: &str) -> SocketAddr {
        let banner = self.banner();
        let line = banner.lines().find(|line| line.split_whitespace().next() == Some(connector));
        line.unwrap().split_once("://").unwrap().1.parse().unwrap()
    }

    /// A URL on the `http` connector.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address("http"))
    }

    /// A new connection to the `http` connector.
    pub fn connect(&self) -> Client {
        Client::connect(self.address("http"))
    }

    /// A GET on a new connection.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.connect().get(path)
    }

    /// A GET on the admin port. If the conf has users, it needs `ops` with [`ADMIN_PASSWORD`].
    #[track_caller]
    pub fn admin(&self, path: &str) -> Reply {
        let login = basic("ops", ADMIN_PASSWORD);
        Client::connect(self.address("admin")).request(&format!("GET {path}"), &[&login]).reply()
    }

    /// `/status`.
    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.admin("/status").body).unwrap()
    }

    /// Waits until the value at a JSON pointer into `/status` is `expected`.
    #[track_caller]
    pub fn await_status(&self, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        let is_so = || self.status().pointer(pointer).unwrap_or(&Value::Null) == &expected;
        eventually(&format!("{pointer} is {expected}"), is_so);
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// A number from `/proc/PID/status`, such as `VmRSS` in KiB or `Threads`.
    pub fn proc_status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Rewrites the conf, sends SIGHUP, and says whether the new conf was taken.
    pub fn reload(&self, conf: &str) -> bool {
        let seen = self.log().len();
        self.site.write("server.toml", conf);
        self.signal(Signal::HUP);
        eventually("it has reloaded", || self.log()[seen..].contains("reloaded"));
        !self.log()[seen..].contains("not reloaded")
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the server ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Sends SIGTERM, and checks that it ends well.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- the server's log ---\n{}", self.log());
        }
    }
}

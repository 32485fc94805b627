//! Stores to test, a Redis server of our own, and child processes to kill.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::config::{self, Document, Table};
use crate::sessions::{AppSessionsConfig, Sessions, SessionsConfig};
use crate::{SessionOp, SessionStore};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const PASSWORD: &str = "s3cret/word";
const CHILD_INPUT: &str = "SESSIONS_TEST_CHILD";

pub fn read<T>(toml: &str, read: fn(&mut Table) -> config::Result<T>) -> config::Result<T> {
    Document::parse("test.toml", toml, PathBuf::new())?.read(read)
}

pub fn open(toml: &str, work: &Path) -> Sessions {
    Sessions::open(read(toml, SessionsConfig::read).unwrap(), work).unwrap()
}

pub fn shop(sessions: &Sessions) -> Arc<dyn SessionStore> {
    sessions.store("shop", AppSessionsConfig::default())
}

/// Each operation, with the type of what it gives.
impl dyn SessionStore + '_ {
    pub(crate) fn open(&self, id: &str) -> crate::Result<Option<Vec<u8>>> {
        self.apply(SessionOp::Open(id))
    }

    pub(crate) fn peek(&self, id: &str) -> crate::Result<Option<Vec<u8>>> {
        self.apply(SessionOp::Peek(id))
    }

    pub(crate) fn create(&self) -> crate::Result<String> {
        Ok(String::from_utf8(self.apply(SessionOp::Create)?.unwrap())?)
    }

    pub(crate) fn renew(&self, id: &str) -> crate::Result<String> {
        Ok(String::from_utf8(self.apply(SessionOp::Renew(id))?.unwrap())?)
    }

    pub(crate) fn close(&self, id: &str, changed: Option<&[u8]>) -> crate::Result<()> {
        self.apply(SessionOp::Close(id, changed)).map(drop)
    }

    pub(crate) fn destroy(&self, id: &str) -> crate::Result<()> {
        self.apply(SessionOp::Destroy(id)).map(drop)
    }
}

/// Makes a session that holds `data`, and lets go of it.
pub fn saved(store: &dyn SessionStore, data: &str) -> String {
    let id = store.create().unwrap();
    store.close(&id, Some(data.as_bytes())).unwrap();
    id
}

pub fn text(data: crate::Result<Option<Vec<u8>>>) -> Option<String> {
    data.unwrap().map(|data| String::from_utf8(data).unwrap())
}

/// Adds one to the number in a session, and gives the sum.
pub fn increment(store: &dyn SessionStore, id: &str) -> u64 {
    let sum = text(store.open(id)).unwrap().parse::<u64>().unwrap() + 1;
    store.close(id, Some(sum.to_string().as_bytes())).unwrap();
    sum
}

#[track_caller]
pub fn assert_unavailable<T: std::fmt::Debug>(outcome: crate::Result<T>, says: &str) {
    let error = outcome.unwrap_err();
    assert!(error.status() == 503 && error.to_string().contains(says), "{error}");
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "the state was never reached");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process that is killed when this is dropped.
pub struct Process(Child);

impl Process {
    /// Runs the current test again in a child, where [`child_input`] gives `input`.
    pub fn rerun_test(input: &str) -> Self {
        // With SIGXFSZ ignored, a write past the limit on file size fails as on a full disk.
        let child = Command::new("sh")
            .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#])
            .arg(std::env::current_exe().unwrap())
            .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env(CHILD_INPUT, input)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        Self(child.unwrap())
    }

    /// What the child reports and logs.
    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.stderr.take().unwrap()).lines().map(Result::unwrap)
    }

    /// Lets the child past [`await_parent`].
    pub fn proceed(&mut self) {
        writeln!(self.0.stdin.as_mut().unwrap()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// In a child, its input. The child's log then goes to its parent.
pub fn child_input() -> Option<String> {
    let input = std::env::var(CHILD_INPUT).ok()?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    Some(input)
}

pub fn await_parent() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// A redis-server on a loopback port, with a password, that keeps its data across a restart.
pub struct Redis {
    pub process: Option<Process>,
    pub port: u16,
    home: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut redis = Self { process: None, port, home: TempDir::new().unwrap() };
        redis.restart();
        redis
    }

    pub fn restart(&mut self) {
        self.process = None;
        let child = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""])
            .args(["--appendonly", "yes", "--requirepass", PASSWORD])
            .current_dir(&self.home)
            .stdout(Stdio::null())
            .spawn();
        self.process = Some(Process(child.expect("redis-server must be installed")));
        wait_until(|| self.command::<u64>(&["DBSIZE"]).is_ok());
    }

    pub fn url(&self) -> String {
        format!("valkey://:{}@127.0.0.1:{}/2", PASSWORD.replace('/', "%2F"), self.port)
    }

    /// The `store` line of a conf file.
    pub fn setting(&self) -> String {
        format!("store = '{}'\n", self.url())
    }

    /// A server that keeps its sessions here.
    pub fn node(&self, toml: &str) -> Sessions {
        open(&(self.setting() + toml), self.home.path())
    }

    pub fn command<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
    }
}

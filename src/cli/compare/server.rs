//! Starts temporary servers as child processes, and reads their `/status`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::Deserialize;
use tempfile::TempDir;

use super::client::{Request, fetch};
use super::temp_server::PORTS;
use crate::cli::conf::ConfOptions;
use crate::cli::loadtest::{Process, Result, check_interrupt};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// An isolated app reports its figures every 200 ms.
const REPORTING_LAG: Duration = Duration::from_millis(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// The conf to run, and the private folder for temporary files.
pub(super) struct Launcher<'a> {
    conf: &'a ConfOptions,
    folder: TempDir,
}

pub(super) struct TempServer {
    // Before `folder`, so that the process stops before its folder goes.
    pub process: Process,
    pub port: u16,
    admin_port: u16,
    pub folder: TempDir,
}

/// The part of `/status` that is used.
#[derive(Deserialize)]
pub(super) struct Status {
    pub executors: BTreeMap<String, ExecutorStatus>,
    pub apps: BTreeMap<String, AppStatus>,
}

#[derive(Deserialize)]
pub(super) struct ExecutorStatus {
    pub kind: String,
    pub dispatcher: String,
    pub submitted_count: u64,
    pub completed: u64,
    pub rejected: u64,
    pub expired: u64,
    pub largest: u64,
    pub max_threads: u64,
}

#[derive(Deserialize)]
pub(super) struct AppStatus {
    pub path: String,
    pub host: Option<String>,
    pub error: Option<String>,
}

impl<'a> Launcher<'a> {
    pub fn new(conf: &'a ConfOptions) -> Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("quaycat-").permissions(private).tempdir()?;
        Ok(Self { conf, folder })
    }

    /// Starts a server with these assignments after the user's, and waits until its apps are up.
    pub fn start(&self, assignments: &[String]) -> Result<TempServer> {
        let folder = tempfile::tempdir_in(&self.folder)?;
        let mut command = Command::new(env::current_exe()?);
        command.arg("temp-server").arg(folder.path());
        if let Some(file) = self.conf.file() {
            command.arg("--conf").arg(file);
        }
        command.args(self.conf.set.iter().chain(assignments).map(|one| format!("--set={one}")));
        let mut process = Process::start(&command)?;
        // `deploy.start_timeout` bounds this wait.
        loop {
            let written = fs::read_to_string(folder.path().join(PORTS)).unwrap_or_default();
            if let Some((port, admin)) = written.strip_suffix('\n').and_then(|l| l.split_once(' '))
            {
                let (port, admin_port) = (port.parse()?, admin.parse()?);
                return Ok(TempServer { process, port, admin_port, folder });
            }
            check_interrupt()?;
            process.check_alive()?;
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl TempServer {
    pub fn status(&self) -> Result<Status> {
        let reply = fetch(self.admin_port, &Request::get("/status"))?;
        Ok(serde_json::from_slice(&reply.body)?)
    }

    /// As `status`, once isolated apps have reported all that has happened so far.
    pub fn fresh_status(&self) -> Result<Status> {
        thread::sleep(REPORTING_LAG);
        self.status()
    }

    /// An executor's figures, once it has finished what the last client left it.
    pub fn idle_executor(&self, executor: &str) -> Result<ExecutorStatus> {
        let started = Instant::now();
        loop {
            let is_isolated = executor.contains('/');
            let mut status = if is_isolated { self.fresh_status() } else { self.status() }?;
            let figures = status.executors.remove(executor).ok_or("no such executor")?;
            if figures.submitted_count == 0 {
                return Ok(figures);
            }
            if started.elapsed() > DRAIN_TIMEOUT {
                let stuck = format!("was still running requests {DRAIN_TIMEOUT:?} after wrk ended");
                return Err(self.process.failure(&stuck));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

//! Keeps one program running.
//!
//! One thread owns the program from start to end: it relays the output, watches the memory,
//! restarts it and stops it. Everyone else sees only the [`Report`] that this thread publishes.

mod group;
mod keeper;
mod output;

use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;

use crate::apps::proxy::Address;
pub use group::SERVICE_VARIABLES;
use keeper::Keeper;

/// One start of a program.
pub struct ProcessSpec {
    /// The supervisor sets its output and its process group.
    pub command: Command,
    /// Where it will listen.
    pub address: Address,
}

/// The bounds on a supervised program.
#[derive(Clone, Debug, PartialEq)]
pub struct SupervisorConfig {
    /// How long it has to accept connections.
    pub start_timeout: Duration,
    /// How long it has between SIGTERM and SIGKILL.
    pub stop_timeout: Duration,
    /// The private resident bytes that its processes may have together before they are killed.
    pub memory_limit: Option<u64>,
}

impl Default for SupervisorConfig {
    fn default() -> Self {
        Self {
            start_timeout: Duration::from_secs(60),
            stop_timeout: Duration::from_secs(10),
            memory_limit: None,
        }
    }
}

/// Where a program is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    /// Started or about to be, and not yet accepting. Requests wait for it.
    #[default]
    Starting,
    /// Accepting connections.
    Running,
    /// It keeps failing, and its next start is a while away. Requests are refused.
    BackingOff,
}

/// How a supervised program is doing.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ProcessStatus {
    /// Where it is in its life.
    pub state: ProcessState,
    /// Its process id, which is also its group's.
    pub pid: Option<u32>,
    /// How many times it has been started again.
    pub restarts: u64,
    /// How it last ended, in words.
    pub last_exit: Option<String>,
}

/// What the supervisor's thread publishes.
#[derive(Default)]
pub struct Report {
    pub status: ProcessStatus,
    /// Set while the program is running.
    pub address: Option<Address>,
}

/// A program that is kept running. Dropping this stops it, and blocks until it is gone.
pub struct Supervisor {
    report: watch::Receiver<Report>,
    stop: PipeWriter,
    /// Taken only on drop.
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    /// Starts the program and blocks until it accepts a connection. `launch` is called for each
    /// start. If the first fails there is no other, and the error quotes the program's last lines.
    pub fn start(
        app: &str,
        supervision: SupervisorConfig,
        launch: impl FnMut() -> io::Result<ProcessSpec> + Send + 'static,
    ) -> io::Result<Self> {
        let (stop_reader, stop) = io::pipe()?;
        let (publish, report) = watch::channel(Report::default());
        let (first_start, outcome) = mpsc::channel();
        let keeper = Keeper { app: app.into(), supervision, stop: stop_reader, report: publish };
        let thread = thread::Builder::new()
            .name("supervisor".into())
            .spawn(move || keeper.run(launch, first_start))?;
        let supervisor = Self { report, stop, thread: Some(thread) };
        outcome.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
        Ok(supervisor)
    }

    /// How the program is doing now.
    pub fn status(&self) -> ProcessStatus {
        self.report.borrow().status.clone()
    }

    pub fn watch(&self) -> watch::Receiver<Report> {
        self.report.clone()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // This fails only if the thread has ended already.
        let _ = self.stop.write_all(&[0]);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

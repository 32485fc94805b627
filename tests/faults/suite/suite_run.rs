//! One run of scenarios: its size, its binary, and the rows that it has produced.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use super::Usage;
use crate::support::{Server, Site};

/// What scenarios run against, and report to.
pub struct SuiteRun {
    /// Only the full forms check speed.
    pub(super) is_full: bool,
    pub(super) soak_time: Duration,
    pub(super) quaycat: PathBuf,
    rows: Mutex<Vec<Row>>,
}

/// The outcome of one fault on one server.
#[derive(Debug, Default)]
pub struct Row {
    /// What was done.
    pub what: String,
    /// Requests that got the right answer, ordinary ones aside.
    pub right: u64,
    /// Requests that were refused in a way that the manual gives for this fault.
    pub refused: u64,
    /// Requests with any other end, ordinary ones included.
    pub wrong: u64,
    /// How long each ordinary request took meanwhile, shortest first.
    pub ordinary: Vec<Duration>,
    /// Before the fault, and after it.
    pub usage: [Usage; 2],
    /// Empty if all went well.
    pub failures: Vec<String>,
}

impl Row {
    /// The time within which this percentage of the ordinary requests were answered.
    pub fn latency(&self, percent: usize) -> Option<Duration> {
        self.ordinary.get(self.ordinary.len().checked_sub(1)? * percent / 100).copied()
    }
}

impl SuiteRun {
    /// The small forms, on the binary that was built with the tests.
    pub fn quick() -> Self {
        let quaycat = env!("CARGO_BIN_EXE_quaycat").into();
        Self { is_full: false, ..Self::full(quaycat, Duration::from_secs(2)) }
    }

    /// The full forms. `quaycat` is an absolute path.
    pub fn full(quaycat: PathBuf, soak_time: Duration) -> Self {
        Self { is_full: true, soak_time, quaycat, rows: Mutex::default() }
    }

    /// The rows since the last call.
    pub fn take_rows(&self) -> Vec<Row> {
        std::mem::take(&mut self.rows.lock().unwrap())
    }

    pub(super) fn report(&self, row: Row) {
        self.rows.lock().unwrap().push(row);
    }

    pub(super) fn pick<T>(&self, quick: T, full: T) -> T {
        if self.is_full { full } else { quick }
    }

    /// Makes a site whose conf ends with `keys`. The full forms keep the default thread counts.
    pub(super) fn site(&self, keys: &str) -> Site {
        let site = Site::new(&self.conf(keys));
        site.write("webapps/files/public/small.txt", super::requests::SMALL_FILE);
        site
    }

    /// Idle threads retire soon, so that a scenario need not wait a minute to see them go.
    pub(super) fn conf(&self, keys: &str) -> String {
        let threads = self.pick(12, 200);
        format!(
            "executor.default.max_threads = {threads}\n\
             executor.default.idle_timeout = '300ms'\n\
             executor.default.max_evict_count = {threads}\n{keys}"
        )
    }

    pub(super) fn command(&self, site: &Site) -> Command {
        let mut command = Command::new(&self.quaycat);
        command.current_dir(site.path("")).args(&Site::arguments()[..5]);
        // The first backtrace would load tens of MiB of symbols, and keep them.
        command.env_remove("RUST_BACKTRACE");
        command
    }

    pub(super) fn start(&self, site: &Site) -> Server {
        site.start_command(&mut self.command(site))
    }
}

//! A real PostgreSQL, as the orders example starts it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Daemon, eventually, run};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/webapps-example/orders/database");

/// It is stopped on drop.
pub struct Postgres {
    folder: TempDir,
    pub url: String,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = run(Command::new(SCRIPT).arg("start").arg(folder.path())).trim().into();
        Self { folder, url }
    }

    fn psql(&self) -> Command {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-vON_ERROR_STOP=1"]);
        psql.arg(&self.url);
        psql
    }

    /// Gives a line for each row, with `|` between its values.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        run(self.psql().args(["--command", sql])).trim().into()
    }

    /// Runs a statement in a transaction that keeps its locks until the result is dropped.
    pub fn hold(&self, sql: &str) -> Daemon {
        let mut psql = Daemon::start(self.psql().stdin(Stdio::piped()).stdout(Stdio::piped()));
        writeln!(psql.0.stdin.as_ref().unwrap(), "BEGIN; {sql};\n\\echo held").unwrap();
        let mut lines = BufReader::new(psql.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "held"), "{sql} failed");
        psql
    }

    /// Waits until this many connections are waiting for a lock.
    #[track_caller]
    pub fn await_blocked(&self, count: usize) {
        let blocked = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        eventually("the lock is waited for", || self.query(blocked) == count.to_string());
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).arg("stop").arg(self.folder.path()).status();
    }
}

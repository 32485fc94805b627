//! Runs wrk, and reads the totals that `wrk.lua` has it print.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;

use super::Result;
use super::process::{Process, program_version};

/// How long a client may run past its time.
pub const OVERRUN_LIMIT: Duration = Duration::from_secs(30);

/// What wrk is to send.
pub struct WrkOptions<'a> {
    /// Where to.
    pub url: &'a str,
    /// Each as `Name: value`.
    pub headers: &'a [String],
    /// Makes the request a POST.
    pub body: Option<&'a [u8]>,
    /// Lua to run after `wrk.lua`, which may define wrk's `request`.
    pub script: &'a str,
    /// How many connections are kept busy.
    pub connections: u32,
    /// wrk's own threads.
    pub threads: u32,
    /// For how long.
    pub seconds: u32,
}

/// What a client counted.
#[derive(Default, Deserialize)]
pub struct Totals {
    /// How long it really ran.
    pub seconds: f64,
    /// Replies with a status below 400.
    pub successes: u64,
    /// Other replies, socket errors and timeouts.
    pub errors: u64,
    /// Median latency, of every reply whatever its status.
    pub p50_ms: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_ms: Option<f64>,
}

impl Totals {
    /// Successes a second.
    pub fn rate(&self) -> f64 {
        self.successes as f64 / self.seconds
    }
}

/// A running wrk.
pub struct Wrk {
    process: Process,
    seconds: u32,
    _files: TempDir,
}

impl Wrk {
    /// Such as `wrk 4.1.0`. Fails, with advice, if it is not installed.
    pub fn version() -> Result<String> {
        match program_version(Command::new("wrk").arg("--version")) {
            Ok(number) => Ok(format!("wrk {number}")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err("wrk is not on PATH; on Debian or Ubuntu: apt install wrk\n\
                     elsewhere, build it from https://github.com/wg/wrk"
                    .into())
            }
            Err(error) => Err(format!("cannot run wrk: {error}").into()),
        }
    }

    /// Starts it, with its files in a folder of their own inside `temp_dir`.
    pub fn start(options: &WrkOptions, temp_dir: &Path) -> Result<Self> {
        let files = tempfile::tempdir_in(temp_dir)?;
        let (script, body) = (files.path().join("wrk.lua"), files.path().join("body"));
        fs::write(&script, [include_str!("wrk.lua"), options.script].concat())?;
        let mut command = Command::new("wrk");
        command.args([
            format!("--threads={}", options.threads.clamp(1, options.connections)),
            format!("--connections={}", options.connections),
            format!("--duration={}s", options.seconds),
            // wrk leaves a reply that is slower than this out of its percentiles.
            format!("--timeout={}s", options.seconds + 1),
        ]);
        command.args(options.headers.iter().flat_map(|header| ["--header", header]));
        command.arg("--script").arg(script).arg(options.url);
        if let Some(content) = options.body {
            fs::write(&body, content)?;
            command.arg("--").arg(body);
        }
        Ok(Self { process: Process::start(&mut command)?, seconds: options.seconds, _files: files })
    }

    /// Waits for its totals.
    pub fn finish(self) -> Result<Totals> {
        let limit = Duration::from_secs(self.seconds.into()) + OVERRUN_LIMIT;
        let output = self.process.finish(limit)?;
        let totals: Totals = serde_json::from_str(output.lines().last().unwrap_or_default())
            .map_err(|_| format!("no totals in wrk's output:\n{output}"))?;
        if totals.successes == 0 {
            return Ok(Totals { p50_ms: None, p99_ms: None, ..totals });
        }
        Ok(totals)
    }
}

//! Runs wrk, and reads the totals that `wrk.lua` has it print.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use tempfile::TempDir;

use super::Result;
use super::process::{Process, Tool};

/// wrk itself.
pub const WRK: Tool = Tool { program: "wrk", package: "wrk", version_flag: "--version" };
/// How long a client may run past its time.
pub const OVERRUN_LIMIT: Duration = Duration::from_secs(30);

/// What wrk is to send.
#[derive(Default)]
pub struct WrkOptions<'a> {
    /// Where to.
    pub url: &'a str,
    /// Each as `Name: value`.
    pub headers: &'a [String],
    /// Makes the request a POST.
    pub body: Option<&'a [u8]>,
    /// Targets to ask for in turn, in place of the URL's. A space and a cookie may follow each.
    pub variants: &'a [String],
    /// How many connections are kept busy.
    pub connections: u32,
    /// How many requests are pipelined on each.
    pub depth: u32,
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
    is_pipelined: bool,
    _files: TempDir,
}

impl Wrk {
    /// Starts it, with its files in a folder of their own inside `temp_dir`.
    pub fn start(options: &WrkOptions, temp_dir: &Path) -> Result<Self> {
        let files = tempfile::tempdir_in(temp_dir)?;
        let file = |name: &str, content: Option<&[u8]>| {
            let Some(content) = content else { return Ok(Default::default()) };
            let path = files.path().join(name);
            fs::write(&path, content).map(|()| path)
        };
        let variants = options.variants.join("\n");
        let variants = Some(variants.as_bytes()).filter(|lines| !lines.is_empty());
        let mut command = WRK.command()?;
        command.args([
            format!("--threads={}", options.threads.clamp(1, options.connections)),
            format!("--connections={}", options.connections),
            format!("--duration={}s", options.seconds),
            // wrk leaves a reply that is slower than this out of its percentiles.
            format!("--timeout={}s", options.seconds + 1),
        ]);
        command.args(options.headers.iter().flat_map(|header| ["--header", header]));
        command.arg("--script").arg(file("wrk.lua", Some(include_bytes!("wrk.lua")))?);
        command.args([options.url, "--", &options.depth.to_string()]);
        command.args([file("body", options.body)?, file("variants", variants)?]);
        let process = Process::start(&command)?;
        Ok(Self {
            process,
            seconds: options.seconds,
            is_pipelined: options.depth > 1,
            _files: files,
        })
    }

    /// Waits for its totals.
    pub fn finish(self) -> Result<Totals> {
        let limit = Duration::from_secs(self.seconds.into()) + OVERRUN_LIMIT;
        let output = self.process.finish(limit)?;
        let totals: Totals = serde_json::from_str(output.lines().last().unwrap_or_default())
            .map_err(|_| format!("no totals in wrk's output:\n{output}"))?;
        // wrk corrects its latencies as if each were of one request, which spoils a pipeline's.
        if self.is_pipelined || totals.successes == 0 {
            return Ok(Totals { p50_ms: None, p99_ms: None, ..totals });
        }
        Ok(totals)
    }
}

//! The schedule: each round gives every setting a new server, and runs wrk at each connection count.
//!
//! One server exists at a time. Rounds start at different settings, so that drift in the machine's
//! speed falls on none in particular. Connection counts rise, so that a server's peak of threads
//! is that of its latest run.

use std::fmt;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::candidate::{Candidate, Sample};
use super::route::Route;
use super::server::{Request, TempServer};
use crate::cli::conf::ConfOptions;
use crate::cli::loadtest::{Result, Totals, Wrk, WrkOptions};
use crate::config::redact;
use crate::executor::Stats;

/// A line that wraps cannot be written over.
const MAX_PROGRESS_CHARS: usize = 79;

#[derive(Serialize)]
pub(super) struct Schedule {
    pub connections: Vec<u32>,
    pub rounds: u32,
    pub seconds: u32,
    pub warmup: u32,
    pub wrk_threads: u32,
}

/// Says on standard error what is running, and how long is left.
struct Progress {
    started: Instant,
    done: u32,
    total: u32,
    /// How long a step should take, until one has been timed.
    planned: Duration,
}

impl Schedule {
    /// Measures the candidates, and records the samples in them.
    pub fn run(
        &self,
        conf: &ConfOptions,
        request: &Request,
        route: &Route,
        candidates: &mut [Candidate],
    ) -> Result {
        let (rounds, levels) = (self.rounds as usize, self.connections.len());
        let mut progress = Progress {
            started: Instant::now(),
            done: 0,
            total: (rounds * candidates.len() * levels) as u32,
            planned: Duration::from_secs(self.seconds.into())
                + Duration::from_secs(self.warmup.into()) / levels as u32,
        };
        for round in 0..rounds {
            for turn in 0..candidates.len() {
                let index = (turn + round * candidates.len().div_ceil(rounds)) % candidates.len();
                let candidate = &mut candidates[index];
                let mut server = TempServer::start(conf, &candidate.setting.set)?;
                server.check(request)?;
                let url = format!("http://127.0.0.1:{}{}", server.port, request.target);
                for (level, &connections) in self.connections.iter().enumerate() {
                    progress.begin(&format!(
                        "{}, {connections} connections",
                        redact(candidate.label())
                    ));
                    let wrk = WrkOptions {
                        url: &url,
                        headers: &request.headers,
                        body: request.body.as_deref(),
                        connections,
                        threads: self.wrk_threads,
                        seconds: self.seconds,
                        script: "",
                    };
                    if level == 0 && self.warmup > 0 {
                        load(&mut server, &WrkOptions { seconds: self.warmup, ..wrk })?;
                    }
                    let route = candidate.route.as_ref().unwrap_or(route);
                    let sample = measure(&mut server, route, &wrk)?;
                    candidate.record(connections, sample);
                }
            }
        }
        Ok(())
    }
}

fn load(server: &mut TempServer, wrk: &WrkOptions) -> Result<Totals> {
    let totals = Wrk::start(wrk, server.folder.path())?.finish();
    // If the server died, that explains more than wrk's error does.
    server.process.check_alive()?;
    totals
}

/// The stats of the compared pool, with an async app's own refusals added to its executor's.
fn idle_stats(server: &TempServer, route: &Route) -> Result<Stats> {
    // The runtime first, since its requests may yet hand work to the executor.
    let runtime = route.executor.as_ref().and(route.runtime.as_ref());
    let runtime = runtime.map(|runtime| server.idle_executor(&runtime.name)).transpose()?;
    let mut stats = server.idle_executor(&route.compared().name)?;
    stats.rejected += runtime.map_or(0, |runtime| runtime.rejected + runtime.expired);
    Ok(stats)
}

fn measure(server: &mut TempServer, route: &Route, wrk: &WrkOptions) -> Result<Sample> {
    let before = idle_stats(server, route)?;
    let unloaded = server.process.usage()?;
    let totals = load(server, wrk)?;
    let loaded = server.process.usage()?;
    let after = idle_stats(server, route)?;
    let cpu_seconds = (loaded.cpu_seconds - unloaded.cpu_seconds).max(0.0);
    let started = |stats: &Stats| stats.queue_wait.counts.iter().sum::<u64>();
    let waited = after.queue_wait.sum.saturating_sub(before.queue_wait.sum).as_secs_f64();
    Ok(Sample {
        rate: totals.rate(),
        p50_ms: totals.p50_ms,
        p99_ms: totals.p99_ms,
        wait_ms: waited * 1e3 / started(&after).saturating_sub(started(&before)).max(1) as f64,
        successes: totals.successes,
        failures: totals.errors,
        rejections: (after.rejected + after.expired) - (before.rejected + before.expired),
        peak_threads: after.largest,
        max_threads: after.max_threads,
        cpu_percent: cpu_seconds * 100.0 / totals.seconds,
        memory_mib: loaded.resident_mib(),
    })
}

impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, seconds, warmup, .. } = self;
        let counts: Vec<String> = self.connections.iter().map(u32::to_string).collect();
        let counts = counts.join(", ");
        write!(
            out,
            "Rounds: {rounds} x {seconds} s at {counts} connections, after {warmup} s of warm-up."
        )
    }
}

impl Progress {
    fn begin(&mut self, step: &str) {
        let timed = self.started.elapsed().checked_div(self.done).filter(|_| self.done >= 6);
        let left = (timed.unwrap_or(self.planned) * (self.total - self.done)).as_secs();
        self.done += 1;
        let line =
            format!("[{}/{}] {}:{:02} left: {step}", self.done, self.total, left / 60, left % 60);
        if stderr().is_terminal() {
            eprint!("\r\x1b[K{line:.MAX_PROGRESS_CHARS$}")
        } else {
            eprintln!("{line}")
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}

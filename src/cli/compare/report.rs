//! The figures of a comparison, in the shape of its JSON, and as text.

use std::fmt;

use serde::Serialize;

use super::candidate::Candidate;
use super::rig::columns::{self, Column};
use super::rig::median;
use super::rounds::Schedule;
use super::verdict::Verdict;

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub setting: Setting,
    pub verdict: Verdict,
    pub results: Vec<Outcome>,
}

/// What was measured, where and how.
#[derive(Serialize)]
pub(super) struct Setting {
    pub quaycat: &'static str,
    pub wrk: String,
    pub machine: String,
    pub request: String,
    pub executor: String,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
}

/// How one candidate did.
#[derive(Serialize)]
pub(super) struct Outcome {
    pub label: String,
    pub set: Vec<String>,
    pub current: bool,
    pub levels: Vec<Level>,
}

/// How it did at one connection count.
#[derive(Serialize)]
pub(super) struct Level {
    pub connections: u32,
    /// Counts are totals, threads are the most, and the rest are medians.
    #[serde(flatten)]
    pub summary: Sample,
    /// Half the range of the rounds' rates, as a share of their median.
    pub spread_percent: Option<f64>,
    pub rounds: Vec<Sample>,
}

/// One run of wrk.
#[derive(Clone, Default, Serialize)]
pub(super) struct Sample {
    /// Successful requests a second.
    pub rate: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub successes: u64,
    /// As wrk saw them, so rejections are among them.
    pub failures: u64,
    /// As the executor counted them.
    pub rejections: u64,
    pub peak_threads: u64,
    pub max_threads: u64,
    /// Of one core.
    pub cpu_percent: f64,
    pub memory_mib: f64,
}

/// A column of the table: its heading, its decimals and its figure.
pub(super) type Figure = (&'static str, usize, fn(&Level) -> Option<f64>);

pub(super) const FIGURES: [Figure; 9] = [
    ("Requests/s", 0, |level| Some(level.summary.rate)),
    ("+/- %", 1, |level| level.spread_percent),
    ("p50 ms", 2, |level| level.summary.p50_ms),
    ("p99 ms", 2, |level| level.summary.p99_ms),
    ("Rejected", 0, |level| Some(level.summary.rejections as f64)),
    ("Failed", 0, |level| Some(level.summary.failures as f64)),
    ("Threads", 0, |level| Some(level.summary.peak_threads as f64)),
    ("CPU %", 0, |level| Some(level.summary.cpu_percent)),
    ("MiB", 1, |level| Some(level.summary.memory_mib)),
];

impl Report {
    pub fn new(
        setting: Setting,
        candidates: Vec<Candidate>,
        samples: Vec<Vec<Vec<Sample>>>,
    ) -> Self {
        let outcome = |(candidate, levels): (Candidate, Vec<Vec<Sample>>)| Outcome {
            label: candidate.label,
            set: candidate.assignments,
            current: candidate.is_current,
            levels: std::iter::zip(&setting.schedule.connections, levels)
                .map(|(&connections, rounds)| Level::new(connections, rounds))
                .collect(),
        };
        let results: Vec<Outcome> = candidates.into_iter().zip(samples).map(outcome).collect();
        Self { verdict: Verdict::of(&results), setting, results }
    }
}

impl Outcome {
    /// Its label, marked if it is the conf's own.
    pub fn title(&self) -> String {
        format!("{}{}", self.label, if self.current { " (current)" } else { "" })
    }
}

impl Level {
    pub fn new(connections: u32, rounds: Vec<Sample>) -> Self {
        let middle =
            |figure: fn(&Sample) -> Option<f64>| median(rounds.iter().filter_map(figure).collect());
        let counts = |count: fn(&Sample) -> u64| rounds.iter().map(count);
        let summary = Sample {
            rate: middle(|run| Some(run.rate)).unwrap_or_default(),
            p50_ms: middle(|run| run.p50_ms),
            p99_ms: middle(|run| run.p99_ms),
            successes: counts(|run| run.successes).sum(),
            failures: counts(|run| run.failures).sum(),
            rejections: counts(|run| run.rejections).sum(),
            peak_threads: counts(|run| run.peak_threads).max().unwrap_or_default(),
            max_threads: counts(|run| run.max_threads).max().unwrap_or_default(),
            cpu_percent: middle(|run| Some(run.cpu_percent)).unwrap_or_default(),
            memory_mib: middle(|run| Some(run.memory_mib)).unwrap_or_default(),
        };
        let rates = || rounds.iter().map(|run| run.rate);
        let range = rates().fold(0.0, f64::max) - rates().fold(f64::MAX, f64::min);
        let spread_percent =
            (rounds.len() > 1 && summary.rate > 0.0).then(|| range * 50.0 / summary.rate);
        Self { connections, summary, spread_percent, rounds }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, connections) in self.setting.schedule.connections.iter().enumerate() {
            let levels = || self.results.iter().map(|outcome| &outcome.levels[index]);
            let mut table = vec![Column::text("Setting", self.results.iter().map(Outcome::title))];
            table.extend(FIGURES.map(|(heading, decimals, figure)| {
                Column::figures(heading, decimals, levels().map(figure))
            }));
            write!(out, "\nConnections: {connections}\n{}", columns::render(table))?;
        }
        writeln!(out, "\n{}", self.verdict.headline)?;
        self.verdict.reasons.iter().try_for_each(|reason| writeln!(out, "- {reason}"))
    }
}

//! The figures of a comparison, in the shape of its JSON, and as text.

use std::fmt;

use serde::Serialize;

use super::candidate::{Candidate, Level};
use super::recommendation::Recommendation;
use super::schedule::Schedule;
use crate::cli::loadtest::{Column, render_table};

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub run: RunInfo,
    pub verdict: Recommendation,
    pub results: Vec<Candidate>,
}

/// What was measured, where and how.
#[derive(Serialize)]
pub(super) struct RunInfo {
    pub quaycat: &'static str,
    pub wrk: String,
    pub machine: String,
    pub request: String,
    pub executor: String,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
}

/// A column of the table: its heading, its decimals and its value.
pub(super) type ColumnSpec = (&'static str, usize, fn(&Level) -> Option<f64>);

pub(super) const COLUMNS: [ColumnSpec; 9] = [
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

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, connections) in self.run.schedule.connections.iter().enumerate() {
            let levels = || self.results.iter().map(|candidate| &candidate.levels[index]);
            let mut table =
                vec![Column::text("Setting", self.results.iter().map(Candidate::title))];
            table.extend(COLUMNS.map(|(heading, decimals, value)| {
                Column::numbers(heading, decimals, levels().map(value))
            }));
            write!(out, "\nConnections: {connections}\n{}", render_table(table))?;
        }
        writeln!(out, "\n{}", self.verdict.headline)?;
        self.verdict.reasons.iter().try_for_each(|reason| writeln!(out, "- {reason}"))
    }
}

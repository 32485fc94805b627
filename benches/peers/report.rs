//! The figures of a run: medians and ratios, in the shape that `--json` writes.

use std::fs;

use serde::Serialize;

use crate::Result;
use crate::entries::{Entry, Server};
use crate::options::Options;
use crate::rows::Row;

#[derive(Serialize)]
pub struct Report {
    pub machine: String,
    pub versions: Vec<String>,
    pub rounds: u32,
    pub seconds: u32,
    pub warmup: u16,
    pub settings: Vec<String>,
    /// Set when hyper and the floor, which are this binary, were built without optimisation.
    pub debug_build: bool,
    pub rows: Vec<RowReport>,
    pub footprints: Vec<Footprint>,
}

#[derive(Serialize)]
pub struct RowReport {
    pub name: &'static str,
    pub title: &'static str,
    pub connections: u32,
    /// The JVM with the highest median rate.
    pub best_jvm: Option<String>,
    pub results: Vec<Measured>,
    pub failures: Vec<Failure>,
}

/// One timed run, or a summary of several.
#[derive(Clone, Serialize)]
pub struct Sample {
    /// Successful requests a second.
    pub rate: f64,
    pub p99_ms: Option<f64>,
    /// The server's user and system time for each successful request.
    pub cpu_us: Option<f64>,
    pub resident_mib: f64,
    pub errors: u64,
    /// The rate of the row's second load.
    pub beside_rate: Option<f64>,
}

/// Each ratio is this entry's figure over the other's.
#[derive(Serialize)]
pub struct Measured {
    pub server: String,
    /// Medians, except that errors are the total.
    #[serde(flatten)]
    pub summary: Sample,
    pub rate_to_jvm: Option<f64>,
    pub cpu_to_jvm: Option<f64>,
    pub rate_to_floor: Option<f64>,
    pub rate_to_nginx: Option<f64>,
    /// See `Entry::baseline`.
    pub rate_to_baseline: Option<f64>,
    pub samples: Vec<Sample>,
}

#[derive(Serialize)]
pub struct Failure {
    pub server: String,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Footprint {
    pub server: String,
    /// After the last round of hello.
    pub resident_mib: Option<f64>,
    /// The median of one start for each round.
    pub first_reply_ms: Option<f64>,
    #[serde(skip)]
    pub is_jvm: bool,
}

impl Report {
    pub fn new(options: &Options, versions: Vec<String>) -> Result<Self> {
        Ok(Self {
            machine: machine()?,
            versions,
            rounds: options.rounds,
            seconds: options.seconds,
            warmup: options.warmup,
            settings: options.set.clone(),
            debug_build: cfg!(debug_assertions),
            rows: Vec::new(),
            footprints: Vec::new(),
        })
    }

    pub fn failures(&self) -> usize {
        self.rows.iter().map(|row| row.failures.len()).sum()
    }
}

impl RowReport {
    pub fn new(row: &Row, outcomes: Vec<(&Entry, Result<Vec<Sample>>)>) -> Self {
        let mut timed = Vec::new();
        let mut failures = Vec::new();
        for (entry, outcome) in outcomes {
            match outcome {
                Ok(samples) => timed.push((entry, Sample::summary(&samples), samples)),
                Err(error) => {
                    failures.push(Failure { server: entry.to_string(), reason: error.to_string() })
                }
            }
        }
        let fastest = |wanted: &dyn Fn(&Entry) -> bool| {
            timed
                .iter()
                .filter(|(entry, ..)| wanted(entry))
                .max_by(|a, b| a.1.rate.total_cmp(&b.1.rate))
        };
        let best_jvm = fastest(&|entry| entry.server.is_jvm());
        let results = timed.iter().map(|(entry, summary, samples)| {
            let rate_to = |wanted: &dyn Fn(&Entry) -> bool| {
                fastest(wanted).map(|(_, other, _)| summary.rate / other.rate)
            };
            Measured {
                server: entry.to_string(),
                summary: summary.clone(),
                rate_to_jvm: best_jvm.map(|(_, jvm, _)| summary.rate / jvm.rate),
                cpu_to_jvm: ratio(summary.cpu_us, best_jvm.and_then(|(_, jvm, _)| jvm.cpu_us)),
                rate_to_floor: rate_to(&|other| other.server == Server::Floor),
                rate_to_nginx: rate_to(&|other| other.server == Server::Nginx),
                rate_to_baseline: rate_to(&|other| entry.baseline().as_ref() == Some(other)),
                samples: samples.clone(),
            }
        });
        Self {
            name: row.name,
            title: row.title,
            connections: row.load.connections,
            best_jvm: best_jvm.map(|(entry, ..)| entry.to_string()),
            results: results.collect(),
            failures,
        }
    }
}

impl Sample {
    fn summary(samples: &[Self]) -> Self {
        let middle =
            |figure: fn(&Self) -> Option<f64>| median(samples.iter().filter_map(figure).collect());
        Self {
            rate: middle(|sample| Some(sample.rate)).unwrap_or_default(),
            p99_ms: middle(|sample| sample.p99_ms),
            cpu_us: middle(|sample| sample.cpu_us),
            resident_mib: middle(|sample| Some(sample.resident_mib)).unwrap_or_default(),
            errors: samples.iter().map(|sample| sample.errors).sum(),
            beside_rate: middle(|sample| sample.beside_rate),
        }
    }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[values.len() / 2]))
}

pub fn ratio(figure: Option<f64>, other: Option<f64>) -> Option<f64> {
    Some(figure? / other.filter(|&other| other > 0.0)?)
}

fn machine() -> Result<String> {
    let system = rustix::system::uname();
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let memory = rustix::system::sysinfo();
    Ok(format!(
        "{}, {} cores, {:.0} GiB, Linux {}",
        model.map_or(system.machine().to_str()?, |(_, name)| name),
        std::thread::available_parallelism()?,
        memory.totalram as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30),
        system.release().to_str()?,
    ))
}

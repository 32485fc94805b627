//! The settings to be compared, and how each did.

use std::num::NonZeroUsize;

use serde::Serialize;

use super::route::Route;
use crate::cli::conf::ConfOptions;
use crate::cli::loadtest::{Result, median};
use crate::executor::Kinds;

/// The keys of `--try` that are an async app's, and not its executor's.
const RUNTIME_KEYS: [&str; 2] = ["worker_threads", "max_in_flight"];

/// Changes to an executor or an async app. The keys that it leaves out stay as the conf has them.
#[derive(Default, Serialize)]
pub(super) struct Candidate {
    pub label: String,
    /// The changes, as `--set` takes them.
    pub set: Vec<String>,
    /// Whether this is what the conf has now.
    pub current: bool,
    /// By rising connection count.
    pub levels: Vec<Level>,
}

/// How a candidate did at one connection count.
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
    /// As the server counted them.
    pub rejections: u64,
    pub peak_threads: usize,
    pub max_threads: usize,
    /// Of one core.
    pub cpu_percent: f64,
    pub memory_mib: f64,
}

impl Candidate {
    /// The conf's own setting, then those to try or else the usual ones. Each is valid.
    pub fn list(tries: &[String], route: &Route, conf: &ConfOptions) -> Result<Vec<Self>> {
        let settings = if tries.is_empty() { default_settings(route) } else { tries.into() };
        let label = route.compared().setting.clone();
        let mut list = vec![Self { label, current: true, ..Self::default() }];
        for setting in &settings {
            let candidate = Self::parse(setting, route)?;
            if list.iter().any(|known| known.label.eq_ignore_ascii_case(&candidate.label)) {
                continue;
            }
            candidate.set.iter().fold(conf.server(), |server, one| server.set(one)).check()?;
            list.push(candidate);
        }
        Ok(list)
    }

    fn parse(setting: &str, route: &Route) -> Result<Self> {
        let (mut words, mut set) = (Vec::new(), Vec::new());
        for part in setting.split(',') {
            let (key, value) = part.split_once('=').unwrap_or(("kind", part));
            let (key, value) = (key.trim(), value.trim());
            if key.is_empty() || value.is_empty() {
                let example = "--try jetty or --try kind=jetty,max_threads=400";
                return Err(format!("cannot read --try {setting:?}; write {example}").into());
            }
            words.push(if key == "kind" { value.into() } else { format!("{key}={value}") });
            let pool = if RUNTIME_KEYS.contains(&key) {
                route.runtime.as_ref().ok_or("only an async app has that key, and this is not one")
            } else {
                route.executor.as_ref().ok_or(
                    "this path of an async app uses no executor; \
                     write --try worker_threads=N or --try max_in_flight=N",
                )
            };
            let pool = pool.map_err(|why| format!("cannot try {:?}: {why}", part.trim()))?;
            set.push(format!("{}.{key}={value}", pool.section));
        }
        Ok(Self { label: words.join(" "), set, ..Self::default() })
    }

    /// Its label, marked if it is the conf's own.
    pub fn title(&self) -> String {
        format!("{}{}", self.label, if self.current { " (current)" } else { "" })
    }

    /// Adds one round's result at a connection count.
    pub fn record(&mut self, connections: u32, sample: Sample) {
        match self.levels.iter_mut().find(|level| level.connections == connections) {
            Some(level) => {
                *level = Level::new(connections, [&level.rounds[..], &[sample]].concat())
            }
            None => self.levels.push(Level::new(connections, vec![sample])),
        }
    }
}

/// Every kind of executor. With no executor, `worker_threads` doubling from 1 up to the cores.
fn default_settings(route: &Route) -> Vec<String> {
    if route.executor.is_some() {
        return Kinds::default().names().into_iter().map(Into::into).collect();
    }
    let most = cores().max(2);
    let counts = (0..).map(|power| 1 << power).take_while(|count| *count < most).chain([most]);
    counts.map(|count| format!("worker_threads={count}")).collect()
}

pub(super) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u32
}

impl Level {
    pub fn new(connections: u32, rounds: Vec<Sample>) -> Self {
        let middle =
            |value: fn(&Sample) -> Option<f64>| median(rounds.iter().filter_map(value).collect());
        let total = |count: fn(&Sample) -> u64| rounds.iter().map(count).sum();
        let most = |count: fn(&Sample) -> usize| rounds.iter().map(count).max().unwrap_or(0);
        let summary = Sample {
            rate: middle(|run| Some(run.rate)).unwrap_or_default(),
            p50_ms: middle(|run| run.p50_ms),
            p99_ms: middle(|run| run.p99_ms),
            successes: total(|run| run.successes),
            failures: total(|run| run.failures),
            rejections: total(|run| run.rejections),
            peak_threads: most(|run| run.peak_threads),
            max_threads: most(|run| run.max_threads),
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

//! `/history`: a point for each recent second, of the whole server and of each executor.
//!
//! It is kept here and not in the page, so that a dashboard opened after trouble still shows it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::status::runs_on;
use crate::api::{Error, Request, Response, Result, reply};
use crate::apps::blocking::ExecutorStats;
use crate::executor::Stats;
use crate::executor::durations::Durations;
use crate::server::state::ServerState;
use crate::sys::{Periodic, ProcessUsage};
use crate::telemetry::Activity;

const INTERVAL: Duration = Duration::from_secs(1);
/// A series of 15 minutes takes about 130 kB.
const MAX_POINTS: usize = 900;
/// Further executors count only towards the whole server.
const MAX_EXECUTORS: usize = 100;
/// How many points of every executor a reply has.
const RECENT_POINTS: usize = 5;

pub(super) struct History {
    series: Arc<Mutex<AllSeries>>,
    _sampler: Periodic,
}

#[derive(Default)]
struct AllSeries {
    server: Series,
    executors: BTreeMap<String, Series>,
}

/// Oldest first.
type Series = VecDeque<Point>;

/// Levels are those at `time`, rates are for a second, and times are in seconds.
#[derive(Clone, Serialize)]
struct Point {
    /// The server's uptime.
    time: f64,
    /// The executors whose kind or `max_threads` has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Box<str>>,
    threads: f32,
    max_threads: f32,
    active: f32,
    queued: f32,
    held_back: f32,
    submitted_count: f32,
    in_flight: f32,
    completed: f32,
    rejected: f32,
    expired: f32,
    requests: f32,
    served: f32,
    client_errors: f32,
    server_errors: f32,
    latency_mean: Option<f32>,
    latency_p50: Option<f32>,
    latency_p99: Option<f32>,
    queue_wait_mean: Option<f32>,
    queue_wait_p50: Option<f32>,
    queue_wait_p99: Option<f32>,
    /// The cores that the server's own process used.
    cpu: Option<f32>,
}

#[derive(Serialize)]
struct Reply {
    points: Vec<Point>,
    recent: BTreeMap<String, Vec<Point>>,
}

impl History {
    pub fn start(server: &Arc<ServerState>) -> io::Result<Self> {
        let series = Arc::<Mutex<AllSeries>>::default();
        let (mut before, shared) = (Reading::of(server), series.clone());
        let server = Arc::downgrade(server);
        let sampler = Periodic::start("admin-history", INTERVAL, move || {
            let Some(server) = server.upgrade() else { return };
            let now = Reading::of(&server);
            shared.lock().record(&now, &before);
            before = now;
        })?;
        Ok(Self { series, _sampler: sampler })
    }

    pub fn answer(&self, request: &Request) -> Result<Response> {
        let query = request.query();
        let since: f64 = (query.get("since").unwrap_or("0").parse())
            .map_err(|_| Error::bad_request("`since` must be an uptime in seconds"))?;
        let all = self.series.lock();
        let chosen = query.get("executor").map_or(Some(&all.server), |it| all.executors.get(it));
        let points = chosen.into_iter().flatten().filter(|point| point.time > since);
        let recent = all.executors.iter().map(|(name, series)| {
            let last = series.range(series.len().saturating_sub(RECENT_POINTS)..);
            (name.clone(), last.cloned().collect())
        });
        let body = Reply { points: points.cloned().collect(), recent: recent.collect() };
        drop(all);
        reply::json(&body)
    }
}

impl AllSeries {
    fn record(&mut self, now: &Reading, before: &Reading) {
        push(&mut self.server, now.point(before, None));
        self.executors.retain(|name, _| now.executors.contains_key(name));
        for name in now.executors.keys() {
            if self.executors.len() < MAX_EXECUTORS || self.executors.contains_key(name) {
                push(
                    self.executors.entry(name.clone()).or_default(),
                    now.point(before, Some(name)),
                );
            }
        }
    }
}

fn push(series: &mut Series, point: Point) {
    if series.len() == MAX_POINTS {
        series.pop_front();
    }
    series.push_back(point);
}

/// The figures at one moment, and the requests since the reading before.
struct Reading {
    time: f64,
    cpu_seconds: Option<f64>,
    executors: BTreeMap<String, ExecutorStats>,
    activity: Activity,
    activity_by_executor: HashMap<String, Activity>,
}

impl Reading {
    fn of(server: &ServerState) -> Self {
        let (executors, snapshot) = (server.executors(), server.deployer.snapshot());
        let by_app: HashMap<_, _> = server.context.telemetry.take_activity().into_iter().collect();
        let (mut activity, mut by_executor) = (Activity::default(), HashMap::<_, Activity>::new());
        by_app.values().for_each(|app| activity.add(app));
        for app in snapshot.apps.iter().filter(|_| !by_app.is_empty()) {
            if let Some(own) = by_app.get(&app.name.to_string())
                && let Some(executor) = runs_on(app, &executors)
            {
                by_executor.entry(executor).or_default().add(own);
            }
        }
        Self {
            time: server.started.elapsed().as_millis() as f64 / 1e3,
            cpu_seconds: ProcessUsage::read("/proc/self".as_ref()).map(|it| it.cpu_seconds),
            executors,
            activity,
            activity_by_executor: by_executor,
        }
    }

    /// Of one executor and its apps, or else of the whole server.
    fn point(&self, before: &Self, executor: Option<&String>) -> Point {
        let (seconds, idle, unused) =
            (self.time - before.time, Activity::default(), Stats::default());
        let activity = executor
            .map_or(&self.activity, |name| self.activity_by_executor.get(name).unwrap_or(&idle));
        let (mut pairs, mut changes) = (Vec::new(), Vec::new());
        let chosen =
            self.executors.iter().filter(|(name, _)| executor.is_none_or(|it| it == *name));
        for (name, ExecutorStats { stats: now, .. }) in chosen {
            let earlier = before.executors.get(name).map(|it| &it.stats);
            if earlier.is_some_and(|it| it.kind != now.kind || it.max_threads != now.max_threads) {
                changes.push(format!("{name}: {}, max {}", now.kind, now.max_threads));
            }
            pairs.push((now, earlier.filter(|it| continues(now, it)).unwrap_or(&unused)));
        }
        let level = |part: fn(&Stats) -> usize| pairs.iter().map(|it| part(it.0) as f32).sum();
        let gain = |part: fn(&Stats) -> f64| -> f64 {
            pairs.iter().map(|(now, earlier)| part(now) - part(earlier)).sum()
        };
        let rate = |amount: f64| (amount / seconds) as f32;
        let ended = activity.by_status.map(|count| count as f64);
        let mut waits = Durations::default();
        for (now, earlier) in &pairs {
            waits.add(&now.queue_wait.fine.since(&earlier.queue_wait.fine));
        }
        let narrow = |seconds: Option<f64>| seconds.map(|it| it as f32);
        Point {
            time: self.time,
            change: (!changes.is_empty()).then(|| changes.join("; ").into()),
            threads: level(|it| it.threads),
            max_threads: level(|it| it.max_threads),
            active: level(|it| it.active),
            queued: level(|it| it.queued),
            held_back: level(|it| it.held_back),
            submitted_count: level(|it| it.submitted_count),
            in_flight: activity.in_flight as f32,
            completed: rate(gain(|it| it.completed as f64)),
            rejected: rate(gain(|it| it.rejected as f64)),
            expired: rate(gain(|it| it.expired as f64)),
            requests: rate(ended.iter().sum()),
            served: rate(ended[..3].iter().sum()),
            client_errors: rate(ended[3]),
            server_errors: rate(ended[4]),
            latency_mean: narrow(activity.latency.mean()),
            latency_p50: narrow(activity.latency.percentile(50)),
            latency_p99: narrow(activity.latency.percentile(99)),
            queue_wait_mean: narrow(waits.mean()),
            queue_wait_p50: narrow(waits.percentile(50)),
            queue_wait_p99: narrow(waits.percentile(99)),
            cpu: self.cpu_seconds.zip(before.cpu_seconds).map(|(now, earlier)| rate(now - earlier)),
        }
    }
}

/// The counters start again with a new kind, a new process or a new version of an async app.
fn continues(now: &Stats, earlier: &Stats) -> bool {
    now.kind == earlier.kind
        && now.completed >= earlier.completed
        && now.rejected >= earlier.rejected
        && now.expired >= earlier.expired
        && now.queue_wait.sum >= earlier.queue_wait.sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(second: usize, executors: usize, completed: u64) -> Reading {
        let mut figures = ExecutorStats::default();
        (figures.stats.threads, figures.stats.completed) = (1, completed);
        Reading {
            time: second as f64,
            cpu_seconds: None,
            executors: (0..executors).map(|name| (name.to_string(), figures.clone())).collect(),
            activity: Activity::default(),
            activity_by_executor: HashMap::new(),
        }
    }

    #[test]
    fn old_points_and_further_executors_are_not_kept() {
        let mut all = AllSeries::default();
        for second in 1..=MAX_POINTS + 10 {
            all.record(&reading(second, 1, 0), &reading(second - 1, 1, 0));
        }
        assert_eq!((all.server.len(), all.server[0].time), (MAX_POINTS, 11.0));
        all.record(&reading(2000, 300, 0), &reading(1999, 1, 0));
        assert_eq!((all.executors.len(), all.server[MAX_POINTS - 1].threads), (100, 300.0));
        all.record(&reading(2001, 1, 0), &reading(2000, 300, 0));
        assert_eq!(all.executors.len(), 1);
    }

    #[test]
    fn a_counter_that_has_started_again_counts_from_zero() {
        assert_eq!(reading(2, 1, 30).point(&reading(0, 1, 10), None).completed, 10.0);
        assert_eq!(reading(2, 1, 8).point(&reading(0, 1, 10), None).completed, 4.0);
    }
}

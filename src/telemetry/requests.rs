//! Follows each request from its head to its last byte, for the counters and the access log.
//!
//! A request is counted and logged when its [`RequestRecord`] drops, and nowhere else. So it is counted
//! and logged exactly once, however it ends.
//!
//! Each thread has a shard of its own and is its only writer, so counting is a plain load and store
//! on memory that no other thread writes. Readers add the shards up. A thread takes a lock only for
//! its first request to an app, and the shard of a thread that has ended passes to the next new one.

use std::array;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use http::{StatusCode, request, response};
use parking_lot::Mutex;
use serde::Serialize;

use super::access_log::{AccessLog, AccessLogEntry};
use super::counter::Counter;
use super::latency::{self, LatencyRecorder};
use super::line::{Completion, ConnectionInfo};
use super::responses::{ResponseCounters, STATUS_CLASSES, status_class};
use super::server_log::LogConfig;
use super::traces::{RequestSpan, Tracer, TracingConfig};
use crate::api::{Peer, RequestId};
use crate::executor::Histogram;
use crate::executor::durations::Durations;

/// The label of requests that reached no app.
pub const NO_APP: &str = "(none)";

/// One server's counters and access log.
#[derive(Default)]
pub struct Telemetry {
    apps: Mutex<BTreeMap<String, Arc<AppCounters>>>,
    no_app: AppCounters,
    /// Off until a format is installed.
    pub access_log: AccessLog,
    /// Off until a collector is installed.
    tracer: Tracer,
    request_id_header: AtomicBool,
}

impl Telemetry {
    /// Applies what these sections say about each request.
    pub fn configure(&self, log: &LogConfig, tracing: &TracingConfig) {
        self.request_id_header.store(log.request_id_header, Relaxed);
        self.tracer.install(tracing);
    }

    /// Whether a reply of this status has `X-Request-Id`.
    pub fn sends_request_id(&self, status: StatusCode) -> bool {
        status.as_u16() >= 500 || self.request_id_header.load(Relaxed)
    }

    /// The counters of `app`, which are the same ones until it is removed.
    pub fn app_counters(&self, app: &str) -> Arc<AppCounters> {
        self.apps.lock().entry(app.into()).or_default().clone()
    }

    /// Stops reporting every app but these.
    pub fn retain_apps(&self, names: &HashSet<String>) {
        self.apps.lock().retain(|name, _| names.contains(name));
    }

    /// The counts of every app by name, and those of [`NO_APP`].
    pub fn stats_by_app(&self) -> BTreeMap<String, RequestStats> {
        let apps = self.apps.lock();
        let all = apps.iter().map(|(name, app)| (&**name, &**app)).chain([(NO_APP, &self.no_app)]);
        all.map(|(name, app)| (name.into(), RequestStats::of(&[app]))).collect()
    }

    /// The sum of [`Self::stats_by_app`].
    pub fn stats(&self) -> RequestStats {
        let apps = self.apps.lock();
        RequestStats::of(&Vec::from_iter(apps.values().map(Arc::as_ref).chain([&self.no_app])))
    }

    /// What each app, and [`NO_APP`], has done since the last call, so there can be only one caller.
    /// Idle apps are left out, and cost little.
    pub fn take_activity(&self) -> Vec<(String, Activity)> {
        let apps = self.apps.lock();
        let all = apps.iter().map(|(name, app)| (&**name, &**app)).chain([(NO_APP, &self.no_app)]);
        all.filter_map(|(name, app)| app.take_activity().map(|it| (name.into(), it))).collect()
    }

    /// Starts the record of a request. It keeps no reference into `head`. With tracing on, it gives
    /// `id` its trace.
    pub fn begin(
        &self,
        id: &mut RequestId,
        head: &request::Parts,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> RequestRecord {
        let span = self.tracer.begin(head, peer, id);
        self.record(id, span, Some(head), peer, connection)
    }

    /// Records a request whose head could not be parsed or did not arrive in time.
    pub fn malformed(
        &self,
        status: StatusCode,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> RequestId {
        let id = RequestId::generate();
        let mut record = self.record(&id, None, None, peer, connection);
        record.status = Some(status);
        record.set_complete();
        id
    }

    fn record(
        &self,
        id: &RequestId,
        span: Option<Box<RequestSpan>>,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> RequestRecord {
        let log = &self.access_log;
        RequestRecord {
            started: Instant::now(),
            shard: self.no_app.enter(),
            entry: if log.is_on() { log.begin(id, head, peer, connection) } else { None },
            span,
            route: None,
            status: None,
            bytes: 0,
            completed: false,
            nanoseconds: None,
        }
    }
}

/// One request under way. It stays on the thread that started it, and dropping it ends the request.
pub struct RequestRecord {
    started: Instant,
    shard: LocalShard,
    route: Option<Arc<ResponseCounters>>,
    entry: Option<AccessLogEntry>,
    span: Option<Box<RequestSpan>>,
    status: Option<StatusCode>,
    bytes: u64,
    completed: bool,
    /// How long it took, in half the room of a `Duration`.
    nanoseconds: Option<NonZeroU64>,
}

impl RequestRecord {
    /// Counts the request as this app's.
    pub fn set_app(&mut self, counters: &AppCounters) {
        self.shard.leave();
        self.shard = counters.enter();
    }

    /// Names the app in the request's span.
    pub fn set_app_name(&mut self, name: &str) {
        if let Some(span) = &mut self.span {
            span.set_app(name);
        }
    }

    /// Counts the request as this route's too.
    pub fn set_route(&mut self, counters: Arc<ResponseCounters>) {
        self.route = Some(counters);
    }

    /// Replaces the client's address and user, after a filter has changed them.
    pub fn set_peer(&mut self, peer: &Peer) {
        if let Some(entry) = &mut self.entry {
            entry.set_peer(peer);
        }
    }

    /// Notes the head of the reply. Without this, the request was abandoned and is logged as 499.
    pub fn set_response(&mut self, head: &response::Parts) {
        self.status = Some(head.status);
        if let Some(entry) = &mut self.entry {
            entry.set_response(head, self.started);
        }
    }

    /// Adds bytes of the reply's body.
    pub fn add_bytes_sent(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.shard.count_bytes(bytes as u64);
    }

    /// Notes that the whole reply went out. Without this, the request is logged as aborted.
    pub fn set_complete(&mut self) {
        self.completed = true;
    }

    /// Whether that has been noted.
    pub fn is_complete(&self) -> bool {
        self.completed
    }

    /// Notes that the reply was cut, with this many of the bytes that were added still unsent.
    pub fn set_aborted(&mut self, unsent: usize) {
        self.bytes = self.bytes.saturating_sub(unsent as u64);
        self.completed = false;
    }

    /// Notes that the client had left before the reply, so that it is as if there had been none.
    pub fn set_abandoned(&mut self) {
        (self.status, self.bytes, self.completed) = (None, 0, false);
    }

    /// How long the request took. The first call fixes that.
    pub fn stop_clock(&mut self) -> Duration {
        Duration::from_nanos(self.nanoseconds())
    }

    fn nanoseconds(&mut self) -> u64 {
        let elapsed = || NonZeroU64::MIN.saturating_add(self.started.elapsed().as_nanos() as u64);
        self.nanoseconds.get_or_insert_with(elapsed).get()
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let Self { status, bytes, completed, .. } = *self;
        let nanoseconds = self.nanoseconds();
        if let Some(entry) = self.entry.take() {
            let duration = Duration::from_nanos(nanoseconds);
            entry.finish(&Completion { status, bytes, completed, duration });
        }
        if let Some(span) = &mut self.span {
            span.finish(status);
        }
        if let Some(route) = &self.route {
            route.count(status, nanoseconds);
        }
        self.shard.count_request(status, nanoseconds);
        self.shard.leave();
    }
}

/// Request counts at one moment, in the form that `/status` shows.
#[derive(Clone, Serialize)]
pub struct RequestStats {
    /// All finished requests, abandoned ones included.
    pub total: u64,
    /// The same, by how they ended: `1xx` to `5xx`, or `abandoned`.
    pub by_status: BTreeMap<&'static str, u64>,
    /// Requests begun and not finished.
    pub in_flight: u64,
    /// Bytes of reply bodies, counted as they are sent.
    pub bytes_sent: u64,
    /// How long finished requests took.
    #[serde(serialize_with = "latency::serialize")]
    latency: Durations,
}

impl Default for RequestStats {
    fn default() -> Self {
        Self::of(&[])
    }
}

impl RequestStats {
    pub(crate) fn latency_histogram(&self) -> Histogram {
        latency::histogram(&self.latency)
    }

    /// The sum over `apps`.
    pub(super) fn of(apps: &[&AppCounters]) -> Self {
        let shards: Vec<_> = apps.iter().flat_map(|app| app.shards.lock().clone()).collect();
        let sum = |counter: &dyn Fn(&Shard) -> &Counter| -> u64 {
            shards.iter().map(|shard| counter(shard).get()).sum()
        };
        let latency = LatencyRecorder::read(shards.iter().map(|shard| &shard.latency));
        let classes = STATUS_CLASSES.into_iter().enumerate();
        Self {
            total: latency.count(),
            by_status: classes.map(|(i, name)| (name, sum(&|shard| &shard.classes[i]))).collect(),
            in_flight: sum(&|shard| &shard.in_flight),
            bytes_sent: sum(&|shard| &shard.bytes_sent),
            latency,
        }
    }
}

/// The requests that ended in some time, and those in flight at its end.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// How many ended with `1xx` to `5xx`, and then how many were abandoned.
    pub by_status: [u64; STATUS_CLASSES.len()],
    /// How long they took.
    pub(crate) latency: Durations,
    /// Requests begun and not finished.
    pub in_flight: u64,
}

impl Activity {
    /// Counts in another app's.
    pub fn add(&mut self, other: &Self) {
        self.by_status = array::from_fn(|i| self.by_status[i] + other.by_status[i]);
        self.latency.add(&other.latency);
        self.in_flight += other.in_flight;
    }
}

/// The counters of one app.
#[derive(Debug)]
pub struct AppCounters {
    id: u64,
    shards: Mutex<Vec<Arc<Shard>>>,
    /// The counts by status and the latencies at the last `take_activity`.
    taken: Mutex<([u64; STATUS_CLASSES.len()], Durations)>,
}

/// A thread's handle to its shard. The `Rc` keeps it on that thread, and is cloned without atomics.
pub(super) type LocalShard = Rc<Arc<Shard>>;

thread_local! {
    /// Sorted by the id of the app's counters.
    static SHARDS: RefCell<Vec<(u64, LocalShard)>> = const { RefCell::new(Vec::new()) };
}

impl Default for AppCounters {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            shards: Mutex::default(),
            taken: Mutex::default(),
        }
    }
}

impl AppCounters {
    /// Counts a request as in flight on the calling thread's shard.
    pub(super) fn enter(&self) -> LocalShard {
        let shard = SHARDS.with_borrow_mut(|held| {
            match held.binary_search_by_key(&self.id, |(id, _)| *id) {
                Ok(found) => held[found].1.clone(),
                Err(_) => self.add_thread(held),
            }
        });
        shard.in_flight.add(1);
        shard
    }

    fn take_activity(&self) -> Option<Activity> {
        let (shards, mut taken) = (self.shards.lock().clone(), self.taken.lock());
        let in_flight = shards.iter().map(|shard| shard.in_flight.get()).sum();
        let ended = array::from_fn(|i| shards.iter().map(|shard| shard.classes[i].get()).sum());
        if ended == taken.0 && in_flight == 0 {
            return None;
        }
        let latency = LatencyRecorder::read(shards.iter().map(|shard| &shard.latency));
        let by_status = array::from_fn(|i| ended[i] - taken.0[i]);
        let activity = Activity { by_status, latency: latency.since(&taken.1), in_flight };
        *taken = (ended, latency);
        Some(activity)
    }

    #[cold]
    fn add_thread(&self, held: &mut Vec<(u64, LocalShard)>) -> LocalShard {
        let mut shards = self.shards.lock();
        // `get_mut` succeeds once the last owner has gone, and orders its writes before ours.
        let vacant = shards.iter_mut().position(|shard| Arc::get_mut(shard).is_some());
        let index = vacant.unwrap_or_else(|| {
            shards.push(Arc::default());
            shards.len() - 1
        });
        let shard = Rc::new(shards[index].clone());
        // Forget the shards of apps that are gone.
        held.retain(|(_, shard)| Arc::strong_count(shard) > 1);
        held.insert(held.partition_point(|(id, _)| *id < self.id), (self.id, shard.clone()));
        shard
    }
}

/// Aligned to the pair of cache lines that processors fetch together.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Shard {
    in_flight: Counter,
    bytes_sent: Counter,
    classes: [Counter; STATUS_CLASSES.len()],
    latency: LatencyRecorder,
}

impl Shard {
    pub(super) fn leave(&self) {
        self.in_flight.subtract(1);
    }

    pub(super) fn count_bytes(&self, bytes: u64) {
        self.bytes_sent.add(bytes);
    }

    pub(super) fn count_request(&self, status: Option<StatusCode>, nanoseconds: u64) {
        self.classes[status_class(status)].add(1);
        self.latency.record(nanoseconds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_small_until_it_has_counted() {
        assert_eq!(size_of::<Shard>(), 256);
    }

    #[test]
    fn threads_that_come_and_go_share_one_shard() {
        let counters = Arc::new(AppCounters::default());
        for _ in 0..5 {
            let counters = counters.clone();
            std::thread::spawn(move || counters.enter().count_bytes(2)).join().unwrap();
        }
        assert_eq!(counters.shards.lock().len(), 1);
        assert_eq!(RequestStats::of(&[&counters]).bytes_sent, 10);
    }
}

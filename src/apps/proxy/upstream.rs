//! An app's upstreams: round robin, passive health checks, their counts, and the limit on open requests.
//!
//! An upstream that fails is skipped for a while, as with nginx's `fail_timeout`. Then one request
//! tries it, and any reply marks it healthy. If all have failed, all are still tried.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io};

use http::StatusCode;
use tokio::sync::watch;
use tokio::time::sleep;

use super::config::{Prefix, ProxyLimits};
use super::connection::{Connection, Owner, UpstreamError};
use super::pool::{self, PoolKey};
use crate::api::{Error, Result};
use crate::apps::{ProcessState, ProcessStatus, UpstreamStats};
use crate::connector::Address;
use crate::exchange::{ConnectionHandle, DescriptorShare, InFlight, timeout};
use crate::telemetry::{ResponseCounters, ResponseStats};

const FAIL_TIMEOUT: Duration = Duration::from_secs(2);
/// Trying a hung upstream costs a request its reply, so it is done less often.
const HUNG_FAIL_TIMEOUT: Duration = Duration::from_secs(10);
/// How soon to retry a program that refuses connections before its supervisor has seen it die.
const RECONNECT_DELAY: Duration = Duration::from_millis(20);

/// The `failed_until` of an upstream that has not failed.
const HEALTHY: u64 = 0;

pub(super) enum Location {
    Fixed(Address<String>),
    /// Requests wait while it starts, for up to `connect_timeout`, and get a 503 while it backs off.
    Supervised(watch::Receiver<ProcessStatus>),
}

pub(super) struct UpstreamGroup {
    pub app: String,
    pub limits: ProxyLimits,
    /// Never empty.
    upstreams: Vec<Upstream>,
    next: AtomicUsize,
    open_requests: Arc<DescriptorShare>,
    has_refused: AtomicBool,
    epoch: Instant,
}

impl UpstreamGroup {
    pub fn new(
        app: &str,
        upstreams: impl IntoIterator<Item = (Location, Option<Prefix>)>,
        limits: ProxyLimits,
    ) -> Arc<Self> {
        let upstreams = upstreams.into_iter().map(|(location, prefix)| Upstream {
            location,
            prefix,
            pool_key: PoolKey::new(limits.idle_connections, limits.idle_timeout),
            failed_until: HEALTHY.into(),
            counters: Counters::default(),
        });
        Arc::new(Self {
            app: app.into(),
            upstreams: upstreams.collect(),
            next: 0.into(),
            open_requests: DescriptorShare::of_app(limits.has_descriptor_share),
            has_refused: false.into(),
            limits,
            epoch: Instant::now(),
        })
    }

    /// Counts a request against the app's limits, and chooses its upstream.
    pub fn try_acquire(
        self: &Arc<Self>,
        in_flight: &InFlight,
        connection: &dyn ConnectionHandle,
        client: Owner,
    ) -> Result<Permit> {
        if !self.open_requests.try_acquire_for(connection.open_requests(), self.limits.max_requests)
        {
            if !self.has_refused.swap(true, Relaxed) {
                tracing::warn!(
                    app = self.app,
                    "requests are being refused: as many are open as `max_upstream_requests` or \
                     the descriptor limit (`ulimit -Hn`) allows"
                );
            }
            let reason = "this app has too many requests open";
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, reason));
        }
        connection.note_share(&self.open_requests);
        let (index, in_flight) = (self.choose(client), in_flight.clone());
        let started = self.upstreams[index].counters.begin();
        Ok(Permit { group: self.clone(), index, started, in_flight })
    }

    /// By address. One that is listed twice, to give it two shares, is added up.
    pub fn stats(&self) -> BTreeMap<String, UpstreamStats> {
        let stats = |name: String| {
            let same: Vec<_> = self.upstreams.iter().filter(|it| it.name() == name).collect();
            let sum = |counter: fn(&Counters) -> &AtomicU64| {
                same.iter().map(|it| counter(&it.counters).load(Relaxed)).sum()
            };
            let responses: Vec<_> = same.iter().map(|it| &it.counters.responses).collect();
            let stats = UpstreamStats {
                healthy: same.iter().all(|it| it.is_healthy()),
                requests: sum(|it| &it.requests),
                failures: sum(|it| &it.failures),
                open: sum(|it| &it.open),
                responses: ResponseStats::of(&responses),
            };
            (name, stats)
        };
        self.upstreams.iter().map(Upstream::name).map(stats).collect()
    }

    fn choose(&self, client: Owner) -> usize {
        let count = self.upstreams.len();
        if count == 1 {
            return 0;
        }
        let is_logged_in = |upstream: &Upstream| pool::has_own(&upstream.pool_key, client);
        if let Some(index) = self.upstreams.iter().position(is_logged_in) {
            return index;
        }
        let first = self.next.fetch_add(1, Relaxed) % count;
        let skipped = (0..count).find(|skipped| self.may_try((first + skipped) % count));
        let skipped = skipped.unwrap_or(0);
        if skipped > 0 {
            // Otherwise the upstream after a failed one would get two shares.
            self.next.fetch_add(skipped, Relaxed);
        }
        (first + skipped) % count
    }

    fn may_try(&self, index: usize) -> bool {
        let failed_until = &self.upstreams[index].failed_until;
        let until = failed_until.load(Relaxed);
        if until == HEALTHY {
            return true;
        }
        // The one request that tries a failed upstream keeps the others away while it connects.
        let extended = self.time_after(self.limits.connect_timeout);
        until <= self.time_after(Duration::ZERO)
            && failed_until.compare_exchange(until, extended, Relaxed, Relaxed).is_ok()
    }

    fn time_after(&self, wait: Duration) -> u64 {
        (self.epoch.elapsed() + wait).as_millis() as u64
    }
}

/// One open request's place under the limit, and the upstream that it goes to.
pub(super) struct Permit {
    pub group: Arc<UpstreamGroup>,
    index: usize,
    /// When it was given to that upstream.
    started: Instant,
    pub in_flight: InFlight,
}

impl Permit {
    pub fn upstream(&self) -> &Upstream {
        &self.group.upstreams[self.index]
    }

    /// Connects to the chosen upstream, or else moves on to each of the others, healthiest first.
    pub async fn connect(&mut self) -> Result<Box<Connection>> {
        let mut untried: Vec<usize> = (0..self.group.upstreams.len()).collect();
        loop {
            let connected = tokio::select! {
                connected = self.upstream().connect(self.group.limits.connect_timeout) => connected,
                () = self.in_flight.expired() => return Err(UpstreamError::DrainTimeout.into_error()),
            };
            let error = match connected {
                Ok(connection) => return Ok(connection),
                Err(error) => self.mark_failed(error),
            };
            untried.retain(|&index| index != self.index);
            let failed_until =
                |&index: &usize| self.group.upstreams[index].failed_until.load(Relaxed);
            let next = untried.iter().copied().min_by_key(failed_until).ok_or(error)?;
            self.upstream().counters.end();
            self.index = next;
            self.started = self.upstream().counters.begin();
        }
    }

    /// Counts the head of a response, which shows that the upstream is healthy.
    pub fn mark_answered(&self, status: StatusCode) {
        let upstream = self.upstream();
        upstream.counters.responses.count(Some(status), self.started.elapsed().as_nanos() as u64);
        if upstream.failed_until.load(Relaxed) != HEALTHY
            && upstream.failed_until.swap(HEALTHY, Relaxed) != HEALTHY
        {
            tracing::info!(app = self.group.app, "{upstream} is answering again");
        }
    }

    /// Marks the upstream as failed if it caused `error`. Only the first failure in a row is logged.
    pub fn mark_failed(&self, error: UpstreamError) -> Error {
        use UpstreamError::{Client, DrainTimeout, Restarting, Timeout};
        let fail_timeout = match error {
            Client(_) | Restarting | DrainTimeout => return error.into_error(),
            // The version's process has just been killed.
            _ if self.in_flight.is_expired() => return DrainTimeout.into_error(),
            Timeout => HUNG_FAIL_TIMEOUT,
            _ => FAIL_TIMEOUT,
        };
        let upstream = self.upstream();
        upstream.counters.failures.fetch_add(1, Relaxed);
        if upstream.failed_until.swap(self.group.time_after(fail_timeout), Relaxed) == HEALTHY {
            tracing::warn!(app = self.group.app, "{upstream} {error}");
        }
        error.into_error()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.upstream().counters.end();
        self.group.open_requests.release();
    }
}

pub(super) struct Upstream {
    location: Location,
    prefix: Option<Prefix>,
    pub pool_key: Arc<PoolKey>,
    /// In milliseconds from the group's `epoch`.
    failed_until: AtomicU64,
    counters: Counters,
}

#[derive(Default)]
struct Counters {
    requests: AtomicU64,
    open: AtomicU64,
    failures: AtomicU64,
    responses: ResponseCounters,
}

impl Counters {
    fn begin(&self) -> Instant {
        self.requests.fetch_add(1, Relaxed);
        self.open.fetch_add(1, Relaxed);
        Instant::now()
    }

    fn end(&self) {
        self.open.fetch_sub(1, Relaxed);
    }
}

impl Upstream {
    /// A program's port changes with each start, so it is not named by that.
    fn name(&self) -> String {
        match &self.location {
            Location::Fixed(address) => address.to_string(),
            Location::Supervised(_) => "program".into(),
        }
    }

    fn is_healthy(&self) -> bool {
        let is_running = match &self.location {
            Location::Fixed(_) => true,
            Location::Supervised(status) => status.borrow().state == ProcessState::Running,
        };
        is_running && self.failed_until.load(Relaxed) == HEALTHY
    }

    /// What replaces the app's context path, if anything does.
    pub fn prefix(&self) -> Option<&str> {
        self.prefix.as_ref().map(|Prefix(prefix)| &**prefix)
    }

    async fn connect(&self, limit: Duration) -> Result<Box<Connection>, UpstreamError> {
        match &self.location {
            Location::Fixed(address) => timeout(limit, Connection::open(address))
                .await
                .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
                .map_err(UpstreamError::Connect),
            Location::Supervised(status) => timeout(limit, connect_when_up(status.clone()))
                .await
                .unwrap_or(Err(UpstreamError::Restarting)),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Fixed(address) => write!(f, "upstream {address}"),
            Location::Supervised(_) => f.write_str("its program"),
        }
    }
}

async fn connect_when_up(
    mut status: watch::Receiver<ProcessStatus>,
) -> Result<Box<Connection>, UpstreamError> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    loop {
        let started = status.wait_for(|now| now.state != ProcessState::Starting).await;
        let address = started.ok().and_then(|now| now.address.clone());
        let address = address.ok_or(UpstreamError::Restarting)?;
        match Connection::open(&address).await {
            Err(error)
                if matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound) =>
            {
                sleep(RECONNECT_DELAY).await;
            }
            other => return other.map_err(UpstreamError::Connect),
        }
    }
}

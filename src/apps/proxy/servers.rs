//! An app's upstream servers: whose turn it is, and which have failed.
//!
//! A server that fails rests, and the others take its turns. After the rest, one request tries it,
//! and any reply takes it back. Resting only sets the order: when all are resting, all are tried.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, io};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::failure::Failure;
use super::settings::Prefix;
use crate::api::Error;
use crate::apps::process::ProcessState;
use crate::apps::process::Report;
use crate::apps::proxy::Address;
use crate::apps::proxy::ProxyLimits;

const REST: Duration = Duration::from_secs(2);
/// Trying a hung server costs a request its reply, so it is done less often.
const REST_AFTER_SILENCE: Duration = Duration::from_secs(10);
/// How soon to try a program again that refuses although its supervisor takes it to be running.
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// In `resting_until`, a server that has not failed.
const WELL: u64 = 0;

pub(super) struct Servers {
    /// Never empty.
    all: Vec<Server>,
    turn: AtomicUsize,
}

pub(super) struct Server {
    location: Location,
    prefix: Option<Prefix>,
    epoch: Instant,
    /// Milliseconds from `epoch`.
    resting_until: AtomicU64,
}

pub(super) enum Location {
    Fixed(Address),
    Supervised(watch::Receiver<Report>),
}

impl Servers {
    pub fn new(each: impl IntoIterator<Item = (Location, Option<Prefix>)>) -> Self {
        let epoch = Instant::now();
        let server =
            |(location, prefix)| Server { location, prefix, epoch, resting_until: WELL.into() };
        Self { all: each.into_iter().map(server).collect(), turn: AtomicUsize::new(0) }
    }

    pub fn get(&self, index: usize) -> &Server {
        &self.all[index]
    }

    /// The server whose turn it is.
    pub fn choose(&self, limits: &ProxyLimits) -> usize {
        let count = self.all.len();
        if count == 1 {
            return 0;
        }
        let first = self.turn.fetch_add(1, Relaxed) % count;
        let takes_turn = |skipped: &usize| self.get((first + skipped) % count).takes_turn(limits);
        let skipped = (0..count).find(takes_turn).unwrap_or(0);
        if skipped > 0 {
            // Otherwise the server after a resting one would get two shares.
            self.turn.fetch_add(skipped, Relaxed);
        }
        (first + skipped) % count
    }

    /// A server that is not among `tried`, and if possible is well.
    pub fn choose_other(&self, tried: &[usize]) -> Option<usize> {
        let others = (0..self.all.len()).filter(|index| !tried.contains(index));
        others.min_by_key(|&index| self.get(index).resting_until.load(Relaxed))
    }
}

impl Server {
    /// What replaces the app's own path, if anything does.
    pub fn prefix(&self) -> Option<&str> {
        self.prefix.as_ref().map(|Prefix(prefix)| &**prefix)
    }

    pub async fn connect(&self, patience: Duration) -> Result<Box<Connection>, Failure> {
        match &self.location {
            Location::Fixed(address) => timeout(patience, Connection::open(address))
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
                .map_err(Failure::Unreachable),
            Location::Supervised(report) => {
                let connection = timeout(patience, connect_when_running(report.clone())).await;
                connection.unwrap_or(Err(Failure::Restarting))
            }
        }
    }

    pub fn has_answered(&self, app: &str) {
        if self.resting_until.load(Relaxed) != WELL
            && self.resting_until.swap(WELL, Relaxed) != WELL
        {
            tracing::info!(app, "{self} is answering again");
        }
    }

    /// Rests this server if the failure is its own. Only the first failure in a row is logged.
    pub fn blame(&self, app: &str, failure: Failure) -> Error {
        let rest = match failure {
            Failure::Client(_) | Failure::Restarting => return failure.into_error(),
            Failure::Silent => REST_AFTER_SILENCE,
            _ => REST,
        };
        if self.resting_until.swap(self.time_after(rest), Relaxed) == WELL {
            tracing::warn!(app, "{self} {failure}");
        }
        failure.into_error()
    }

    fn takes_turn(&self, limits: &ProxyLimits) -> bool {
        let until = self.resting_until.load(Relaxed);
        // The request that ends a rest extends it for the others, until it knows the answer.
        let claim = || {
            let extended = self.time_after(limits.connect_timeout);
            self.resting_until.compare_exchange(until, extended, Relaxed, Relaxed).is_ok()
        };
        until == WELL || (until <= self.time_after(Duration::ZERO) && claim())
    }

    fn time_after(&self, wait: Duration) -> u64 {
        (self.epoch.elapsed() + wait).as_millis() as u64
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Fixed(address) => write!(f, "upstream {address}"),
            Location::Supervised(_) => f.write_str("its program"),
        }
    }
}

async fn connect_when_running(
    mut report: watch::Receiver<Report>,
) -> Result<Box<Connection>, Failure> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NotFound};
    loop {
        let settled = report.wait_for(|report| report.status.state != ProcessState::Starting);
        let address = settled.await.ok().and_then(|report| report.address.clone());
        match Connection::open(&address.ok_or(Failure::Restarting)?).await {
            Err(error)
                if matches!(error.kind(), ConnectionRefused | ConnectionReset | NotFound) =>
            {
                sleep(RECONNECT_PAUSE).await;
            }
            other => return other.map_err(Failure::Unreachable),
        }
    }
}

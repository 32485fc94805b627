//! Follows each request from its head to its last byte, for the counters and the access log.
//!
//! A request is counted and logged when its [`RequestRecord`] drops, and nowhere else. So it is counted
//! and logged exactly once, however it ends.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use http::{StatusCode, request, response};
use parking_lot::Mutex;

use super::access_log::{AccessLog, AccessLogEntry};
use super::counters::{AppCounters, LocalShard, RequestStats};
use super::line::{Completion, ConnectionInfo};
use crate::api::Peer;

/// The label of requests that reached no app.
pub const NO_APP: &str = "(none)";

/// One server's counters and access log.
#[derive(Default)]
pub struct Telemetry {
    apps: Mutex<BTreeMap<String, Arc<AppCounters>>>,
    no_app: AppCounters,
    /// Off until a format is installed.
    pub access_log: AccessLog,
}

impl Telemetry {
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

    /// Starts the record of a request. It keeps no reference into `head`.
    pub fn begin(
        &self,
        head: &request::Parts,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> RequestRecord {
        self.record(Some(head), peer, connection)
    }

    /// Records a request whose head could not be parsed or did not arrive in time.
    pub fn malformed(&self, status: StatusCode, peer: &Peer, connection: &ConnectionInfo) {
        let mut record = self.record(None, peer, connection);
        record.status = Some(status);
        record.set_complete();
    }

    fn record(
        &self,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) -> RequestRecord {
        let log = &self.access_log;
        RequestRecord {
            started: Instant::now(),
            shard: self.no_app.enter(),
            entry: if log.is_on() { log.begin(head, peer, connection) } else { None },
            status: None,
            bytes: 0,
            completed: false,
        }
    }
}

/// One request under way. It stays on the thread that started it, and dropping it ends the request.
pub struct RequestRecord {
    started: Instant,
    shard: LocalShard,
    entry: Option<AccessLogEntry>,
    status: Option<StatusCode>,
    bytes: u64,
    completed: bool,
}

impl RequestRecord {
    /// Counts the request as this app's.
    pub fn set_app(&mut self, counters: &AppCounters) {
        self.shard.leave();
        self.shard = counters.enter();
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
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let Self { status, bytes, completed, .. } = *self;
        let duration = self.started.elapsed();
        if let Some(entry) = self.entry.take() {
            entry.finish(&Completion { status, bytes, completed, duration });
        }
        self.shard.count_request(status, duration);
        self.shard.leave();
    }
}

//! Follows each request from its head to its last byte, for the meters and the access log.
//!
//! A request is counted and logged when its [`RequestRecord`] drops, and nowhere else. So it is counted
//! and logged exactly once, however it ends.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use http::{StatusCode, request, response};

use super::access_log::{AccessLog, AccessLogConfig, Entry, PreparedAccessLog};
use super::line::{ConnectionInfo, Outcome};
use super::meter::{AppCounters, LocalShard, RequestStats};
use crate::api::Peer;
use crate::config;

/// The label of requests that reached no app.
pub const NO_APP: &str = "(none)";

/// One server's meters and access log.
#[derive(Default)]
pub struct Telemetry {
    meters: Mutex<BTreeMap<String, Arc<AppCounters>>>,
    no_app: AppCounters,
    access_log: AccessLog,
}

impl Telemetry {
    /// Opens the access log's file, and changes nothing yet. `None` turns the log off.
    pub fn prepare_access_log<'a>(
        &self,
        settings: impl Into<Option<&'a AccessLogConfig>>,
    ) -> config::Result<PreparedAccessLog> {
        self.access_log.prepare(settings.into())
    }

    /// Logs requests as prepared from now on.
    pub fn install_access_log(&self, prepared: PreparedAccessLog) {
        self.access_log.install(prepared);
    }

    /// Sends later lines to whichever file now has the access log's name.
    pub fn reopen(&self) {
        self.access_log.sink().inspect(|sink| sink.reopen());
    }

    /// Waits up to two seconds for the lines of finished requests to be written.
    pub fn flush(&self) {
        self.access_log.sink().inspect(|sink| sink.flush());
    }

    /// How many lines of the access log a full or slow disk has cost.
    pub fn lost_lines(&self) -> u64 {
        self.access_log.sink().map_or(0, |sink| sink.lost_lines())
    }

    /// The counters of `app`, which are the same ones until it is forgotten.
    pub fn app_counters(&self, app: &str) -> Arc<AppCounters> {
        self.meters.lock().entry(app.into()).or_default().clone()
    }

    /// Stops reporting an app that is gone.
    pub fn remove_app(&self, app: &str) {
        self.meters.lock().remove(app);
    }

    /// The figures of every app in order of name, then those of [`NO_APP`].
    pub fn snapshot(&self) -> Vec<RequestStats> {
        let meters = self.meters.lock();
        let apps = meters.iter().map(|(app, meter)| meter.figures(app));
        apps.chain([self.no_app.figures(NO_APP)]).collect()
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
        RequestRecord {
            began: Instant::now(),
            shard: self.no_app.enter(),
            entry: self.access_log.begin(head, peer, connection),
            status: None,
            bytes: 0,
            completed: false,
        }
    }
}

/// One request under way. It stays on the thread that began it, and dropping it ends the request.
pub struct RequestRecord {
    began: Instant,
    shard: LocalShard,
    entry: Option<Entry>,
    status: Option<StatusCode>,
    bytes: u64,
    completed: bool,
}

impl RequestRecord {
    /// Counts the request as this app's.
    pub fn set_app(&mut self, meter: &Arc<AppCounters>) {
        self.shard.leave();
        self.shard = meter.enter();
    }

    /// Replaces the client's address and user, once a filter knows better.
    pub fn set_peer(&mut self, peer: &Peer) {
        if let Some(entry) = &mut self.entry {
            entry.identify(peer);
        }
    }

    /// Notes the head of the reply. Without this, the request was abandoned and is logged as 499.
    pub fn set_response(&mut self, head: &response::Parts) {
        self.status = Some(head.status);
        if let Some(entry) = &mut self.entry {
            entry.replied(head, self.began);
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
        let took = self.began.elapsed();
        if let Some(entry) = self.entry.take() {
            entry.finish(&Outcome { status, bytes, completed, took });
        }
        self.shard.count_request(status, took);
        self.shard.leave();
    }
}

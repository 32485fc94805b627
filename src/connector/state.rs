//! What a connector's acceptors and connections share.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::config::LoadedConfig;
use crate::routing::Mapper;
use crate::telemetry::Telemetry;

pub(super) struct ConnectorState {
    pub local: Option<SocketAddr>,
    pub mapper: Arc<Mapper>,
    pub telemetry: Arc<Telemetry>,
    connections: AtomicUsize,
    /// Signalled when `connections` falls to 0.
    all_closed: (Mutex<()>, Condvar),
    config: ArcSwap<LoadedConfig>,
    is_saturated: AtomicBool,
    /// When the drain began, and its deadline.
    pub drain: OnceLock<(Instant, Instant)>,
    /// Counts changes to the three above, so that a connection notices one with a single load.
    pub generation: AtomicU32,
    /// Wakes the connections at each of those changes.
    pub changed: Notify,
}

impl ConnectorState {
    pub fn new(
        local: Option<SocketAddr>,
        config: Arc<LoadedConfig>,
        mapper: Arc<Mapper>,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            local,
            mapper,
            telemetry,
            connections: 0.into(),
            all_closed: Default::default(),
            config: ArcSwap::new(config),
            is_saturated: false.into(),
            drain: OnceLock::new(),
            generation: 0.into(),
            changed: Notify::new(),
        })
    }

    pub fn config(&self) -> Arc<LoadedConfig> {
        self.config.load_full()
    }

    pub fn set_config(&self, config: Arc<LoadedConfig>) {
        self.config.store(config);
        self.notify();
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// Counts a connection, unless that would pass `max_connections` by more than `extra`.
    pub fn try_acquire(self: &Arc<Self>, extra: usize) -> Option<ConnectionPermit> {
        let limit = self.config.load().max_connections.saturating_add(extra);
        self.connections
            .try_update(SeqCst, SeqCst, |open| (open < limit).then(|| open + 1))
            .ok()?;
        Some(ConnectionPermit(self.clone()))
    }

    pub fn await_no_connections(&self, deadline: Instant) {
        let (lock, signal) = &self.all_closed;
        signal.wait_while_until(&mut lock.lock(), |()| self.connections() > 0, deadline);
    }

    /// Whether clients are waiting to be accepted, so that idle connections should close.
    pub fn is_saturated(&self) -> bool {
        self.is_saturated.load(Relaxed)
    }

    pub fn set_saturated(&self, is_saturated: bool) {
        if !self.is_saturated.swap(is_saturated, Relaxed) && is_saturated {
            self.notify();
        }
    }

    pub fn begin_drain(&self, deadline: Instant) {
        self.drain.get_or_init(|| (Instant::now(), deadline));
        self.notify();
    }

    fn notify(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}

/// One connection's place under `max_connections`.
pub(super) struct ConnectionPermit(pub Arc<ConnectorState>);

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        if self.0.connections.fetch_sub(1, SeqCst) == 1 {
            let (lock, signal) = &self.0.all_closed;
            // Taken so that a waiter is not between its check and its wait.
            let _guard = lock.lock();
            signal.notify_all();
        }
    }
}

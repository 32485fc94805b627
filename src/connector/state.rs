//! What a connector's acceptors and connections share.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::{ConnectorConfig, IoThreads};
use crate::config;
use crate::connector::tls;
use crate::routing::Mapper;
use crate::telemetry::Telemetry;

/// The default connection limit, where descriptors allow it.
const MAX_CONNECTIONS: u64 = 100_000;

/// A connector's settings, with what was loaded for them.
pub struct LoadedConfig {
    pub settings: ConnectorConfig,
    pub identity: Option<tls::Identity>,
    pub max_connections: usize,
}

impl LoadedConfig {
    /// Loads certificates and settles the connection limit.
    pub fn load(settings: &ConnectorConfig) -> config::Result<Self> {
        let load = |tls| tls::Identity::load(tls, settings.http2);
        // A quarter of the descriptors is left for files, upstreams and the apps' own use.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let affordable = (descriptors / 4 * 3).min(MAX_CONNECTIONS) as usize;
        Ok(Self {
            settings: settings.clone(),
            identity: settings.tls.as_ref().map(load).transpose()?,
            max_connections: settings.max_connections.map_or(affordable, NonZeroUsize::get),
        })
    }
}

/// The rest of the server, as a connector needs it.
#[derive(Clone)]
pub struct ConnectorContext {
    pub io_threads: Arc<IoThreads>,
    pub dispatcher: Arc<Mapper>,
    pub telemetry: Arc<Telemetry>,
}

#[derive(Clone, Copy)]
pub(super) struct Drain {
    pub since: Instant,
    pub deadline: Instant,
}

pub(super) struct Port {
    pub local: Option<SocketAddr>,
    pub services: ConnectorContext,
    rules: ArcSwap<LoadedConfig>,
    open: AtomicUsize,
    crowded: AtomicBool,
    drain: OnceLock<Drain>,
    /// Counts changes to the three above, so that a connection notices one with a single load.
    generation: AtomicU32,
    changed: Notify,
}

impl Port {
    pub fn new(local: Option<SocketAddr>, rules: LoadedConfig, services: ConnectorContext) -> Self {
        Self {
            local,
            services,
            rules: ArcSwap::from_pointee(rules),
            open: AtomicUsize::new(0),
            crowded: AtomicBool::new(false),
            drain: OnceLock::new(),
            generation: AtomicU32::new(0),
            changed: Notify::new(),
        }
    }

    pub fn config(&self) -> Arc<LoadedConfig> {
        self.rules.load_full()
    }

    pub fn set_config(&self, rules: LoadedConfig) {
        self.rules.store(Arc::new(rules));
        self.announce();
    }

    pub fn open_connections(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// Counts a connection, unless that would pass the limit by more than `beyond`.
    pub fn try_admit(self: &Arc<Self>, beyond: usize) -> Option<Seat> {
        let limit = self.rules.load().max_connections.saturating_add(beyond);
        let counted = self.open.try_update(SeqCst, SeqCst, |open| (open < limit).then(|| open + 1));
        counted.ok().map(|_| Seat(self.clone()))
    }

    /// Whether clients are waiting to get in, so that idle connections should make way.
    pub fn is_crowded(&self) -> bool {
        self.crowded.load(Relaxed)
    }

    pub fn set_crowded(&self, crowded: bool) {
        if self.is_crowded() != crowded {
            self.crowded.store(crowded, Relaxed);
            if crowded {
                self.announce();
            }
        }
    }

    pub fn drain(&self) -> Option<Drain> {
        self.drain.get().copied()
    }

    pub fn begin_drain(&self, deadline: Instant) {
        self.drain.get_or_init(|| Drain { since: Instant::now(), deadline });
        self.announce();
    }

    pub fn generation(&self) -> u32 {
        self.generation.load(SeqCst)
    }

    /// Resolves at the first change after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    fn announce(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}

/// One connection's place under the limit.
pub(super) struct Seat(pub Arc<Port>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

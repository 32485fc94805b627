//! Accepts connections and speaks HTTP on them.
//!
//! Acceptor threads give each connection to the least loaded I/O thread, where it stays. One task
//! serves it from the first byte to the close, under one watchdog. Requests leave through the
//! dispatcher, which is all that a connector knows of apps.

mod acceptor;
mod address;
mod config;
mod connection;
mod framing;
mod handshake;
mod http1;
mod http2;
mod io_threads;
mod listener;
pub mod real_ip;
mod send_progress;
mod service;
mod socket;
mod state;
mod stream;
mod timeouts;
mod timer;
mod tls;
mod validation;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use address::Address;
pub use config::ConnectorConfig;
pub use io_threads::IoThreads;
pub use listener::Listener;
pub use state::{ConnectorContext, LoadedConfig};
pub use timer::LazyTimer;

use acceptor::Acceptors;
use state::Port;

/// One listening address and its connections.
pub struct Connector {
    port: Arc<Port>,
    address: Address,
    acceptors: Option<Acceptors>,
}

impl Connector {
    /// Starts accepting on `listener`.
    pub fn start(
        listener: Listener,
        rules: LoadedConfig,
        services: ConnectorContext,
    ) -> io::Result<Self> {
        let address = listener.address().clone();
        let port = Arc::new(Port::new(address.socket_addr(), rules, services));
        let acceptors = Some(Acceptors::start(listener, &port)?);
        Ok(Self { port, address, acceptors })
    }

    /// The address as bound, with the port that the system chose for port 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Its socket, until it begins to drain.
    pub fn listener(&self) -> Option<&Listener> {
        self.acceptors.as_ref().map(Acceptors::listener)
    }

    /// The rules in force.
    pub fn config(&self) -> Arc<LoadedConfig> {
        self.port.config()
    }

    /// Applies new rules, to open connections too where that is possible.
    pub fn set_config(&self, rules: LoadedConfig) {
        self.port.set_config(rules);
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.port.open_connections()
    }

    /// Stops listening. Open connections finish their requests, and are cut at `deadline`.
    pub fn begin_drain(&mut self, deadline: Instant) {
        self.port.begin_drain(deadline);
        self.acceptors = None;
    }

    /// After [`begin_drain`](Self::begin_drain), waits until no connection is left.
    pub fn await_drained(&self, deadline: Instant) {
        // Connections cut themselves at the deadline; only a blocked I/O thread overstays.
        let limit = deadline + Duration::from_secs(1);
        while self.connections() > 0 && Instant::now() < limit {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

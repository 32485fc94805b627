//! The pool's metrics. Both versions use this file.

use quaycat::{Context, Counter, Gauge, Result};

/// What tells a small pool from a slow query. With the first, requests wait for much longer than
/// they hold a connection. With the second, they hold it for long.
#[derive(Clone)]
pub struct PoolMetrics {
    pub waiting: Gauge,
    pub wait_seconds: Counter,
    pub acquired: Counter,
    pub use_seconds: Counter,
}

impl PoolMetrics {
    /// `in_use` says how many of the pool's `size` connections are taken.
    pub fn publish(
        context: &Context,
        size: u32,
        in_use: impl Fn() -> u32 + Send + 'static,
    ) -> Result<Self> {
        let gauge = |name, help| context.gauge(name, help, &[]);
        let counter = |name, help| context.counter(name, help, &[]);
        gauge("db_pool_size", "The most connections that the pool may have.")?.set(size.into());
        context.gauge_fn("db_pool_in_use", "Connections in use.", &[], move || in_use().into())?;
        Ok(Self {
            waiting: gauge("db_pool_waiting", "Requests waiting for a connection.")?,
            wait_seconds: counter("db_pool_wait_seconds_total", "Time waited for a connection.")?,
            acquired: counter("db_pool_acquired_total", "Connections given to requests.")?,
            use_seconds: counter("db_pool_use_seconds_total", "Time that requests held them.")?,
        })
    }
}

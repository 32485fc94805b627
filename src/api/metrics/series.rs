//! The handles through which an app changes a series.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// The bits of an `f64`, which is always finite.
#[derive(Clone, Debug, Default)]
pub(super) struct Value(Arc<AtomicU64>);

impl Value {
    pub fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    fn update(&self, change: impl Fn(f64) -> f64) {
        let _ = self.0.try_update(Relaxed, Relaxed, |bits| {
            Some(change(f64::from_bits(bits))).filter(|new| new.is_finite()).map(f64::to_bits)
        });
    }
}

/// A number that only grows, from [`Context::counter`](crate::Context::counter). Clones share it.
#[derive(Clone, Debug)]
pub struct Counter(pub(super) Value);

impl Counter {
    /// Adds 1.
    pub fn increment(&self) {
        self.add(1.0);
    }

    /// Adds `amount`, unless that is negative or not finite.
    pub fn add(&self, amount: f64) {
        self.0.update(|value| value + amount.max(0.0));
    }

    /// Adds the seconds from now until the timer is dropped.
    pub fn timer(&self) -> Timer {
        Timer { counter: self.clone(), started: Instant::now() }
    }

    /// Its value.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}

/// Adds its age in seconds to a [`Counter`] when it is dropped.
#[derive(Debug)]
#[must_use = "it times only as long as it is kept"]
pub struct Timer {
    counter: Counter,
    started: Instant,
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.counter.add(self.started.elapsed().as_secs_f64());
    }
}

/// A number that goes up and down, from [`Context::gauge`](crate::Context::gauge). Clones share it.
#[derive(Clone, Debug)]
pub struct Gauge(pub(super) Value);

impl Gauge {
    /// Sets it, unless `value` is not finite.
    pub fn set(&self, value: f64) {
        self.0.update(|_| value);
    }

    /// Adds `amount`, which may be negative, unless it is not finite.
    pub fn add(&self, amount: f64) {
        self.0.update(|value| value + amount);
    }

    /// Adds 1 until the guard is dropped, as it also is by a panic or by a client that leaves.
    pub fn track(&self) -> GaugeGuard {
        self.add(1.0);
        GaugeGuard(self.clone())
    }

    /// Its value.
    pub fn get(&self) -> f64 {
        self.0.get()
    }
}

/// Counts as 1 in a [`Gauge`] until it is dropped.
#[derive(Debug)]
#[must_use = "it counts only as long as it is kept"]
pub struct GaugeGuard(Gauge);

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.add(-1.0);
    }
}

//! Gives back the memory that a burst has left free, once the process is quiet.

use std::time::{Duration, Instant};

use crate::sys;
use crate::telemetry::Telemetry;

const INTERVAL: Duration = Duration::from_secs(5);
/// A process that ends more requests than this in an interval will soon use the memory again.
const BUSY: u64 = 1000;

pub(super) struct Trimmer {
    looked: Instant,
    /// How many requests had ended by then.
    requests: u64,
}

impl Trimmer {
    pub(super) fn new() -> Self {
        Self { looked: Instant::now(), requests: 0 }
    }

    /// Does nothing until an interval has passed. It may block.
    pub(super) fn trim_if_quiet(&mut self, telemetry: &Telemetry) {
        if self.looked.elapsed() < INTERVAL {
            return;
        }
        let requests: u64 = telemetry.stats().total;
        if requests.saturating_sub(self.requests) <= BUSY {
            sys::release_free_memory();
        }
        *self = Self { looked: Instant::now(), requests };
    }
}

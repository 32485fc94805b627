//! Gives back the memory that a burst has left free, once the process is quiet.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(5);
/// A process that ends more requests than this in an interval will soon use the memory again.
const BUSY: u64 = 1000;

pub struct MemoryTrimmer {
    checked: Instant,
    /// How many requests had ended by then.
    requests: u64,
}

impl MemoryTrimmer {
    pub fn new() -> Self {
        Self { checked: Instant::now(), requests: 0 }
    }

    /// Does nothing until an interval has passed. It may block.
    pub fn trim_if_quiet(&mut self, count_requests: impl FnOnce() -> u64) {
        if self.checked.elapsed() < INTERVAL {
            return;
        }
        let requests = count_requests();
        if requests.saturating_sub(self.requests) <= BUSY {
            release_free_memory();
        }
        *self = Self { checked: Instant::now(), requests };
    }
}

/// glibc keeps what is freed in the middle of its heaps until it is asked.
fn release_free_memory() {
    // SAFETY: the call takes the allocator's own locks, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

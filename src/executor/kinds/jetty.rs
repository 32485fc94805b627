//! `jetty`: grows before it queues, shrinks at a limited rate, and keeps threads in reserve.
//!
//! Every decision is made from [`Counts`], in which net idle is threads, less tasks, less the
//! reserve. The reserve is a number of idle threads rather than particular ones, and it gives way
//! before a task would have to wait.

use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use super::Defaults;
use crate::executor::{Admission, Claim, Load, Options, Policy, Queue, Settings};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 8, max_threads: 200, queue: Queue::Bounded(1024) };

/// Threads in the high half; in the low half, idle threads minus queued jobs.
#[derive(Clone, Copy, Default)]
struct Counts(u64);

impl Counts {
    fn threads(self) -> i32 {
        (self.0 >> 32) as i32
    }

    fn net_idle(self) -> i32 {
        self.0 as i32
    }

    fn add(&mut self, threads: i32, net_idle: i32) {
        let high = (self.threads() + threads).cast_unsigned();
        let low = (self.net_idle() + net_idle).cast_unsigned();
        self.0 = u64::from(high) << 32 | u64::from(low);
    }

    fn threads_below(self, limit: usize) -> bool {
        (self.threads() as usize) < limit
    }

    fn queue_size(self) -> usize {
        self.net_idle().min(0).unsigned_abs() as usize
    }
}

#[derive(Default)]
pub(super) struct QueuedThreadPool {
    counts: Counts,
    /// Idle threads set aside for `try_execute`, as by Jetty's `ReservedThreadExecutor`.
    reserved: usize,
    /// Each eviction moves this on, and none may move it past the present.
    evict_threshold: Option<Instant>,
}

impl QueuedThreadPool {
    fn reserve(&mut self) {
        self.reserved += 1;
        self.counts.add(0, -1);
    }

    fn unreserve(&mut self) {
        self.reserved -= 1;
        self.counts.add(0, 1);
    }

    /// Uses up one of the `max_evict_count` evictions allowed in each `idle_timeout`.
    fn evict(&mut self, load: &Load) -> bool {
        let idle_timeout = load.settings.idle_timeout;
        let per_timeout = u32::try_from(load.settings.max_evict_count).unwrap_or(u32::MAX);
        // Evictions that were not needed do not pile up for later.
        let from = self.evict_threshold.max(load.now.checked_sub(idle_timeout));
        let threshold = from.map_or(load.now, |from| from + idle_timeout / per_timeout);
        let allowed = threshold <= load.now;
        if allowed {
            self.evict_threshold = Some(threshold);
        }
        allowed
    }
}

impl Policy for QueuedThreadPool {
    fn configure(&self, settings: &mut Settings, options: &Options) {
        let automatic = || {
            let cpus = thread::available_parallelism().map_or(1, NonZero::get);
            let capacity = cpus.min(settings.max_threads / 8).next_power_of_two();
            capacity.min(settings.max_threads.saturating_sub(1))
        };
        settings.reserved_threads = options.reserved_threads.unwrap_or_else(automatic);
        settings.max_evict_count = options.max_evict_count.unwrap_or(1);
    }

    fn admit(&mut self, load: &Load) -> Admission {
        let admission = if self.counts.net_idle() > 0 {
            Admission::Enqueue
        } else if self.counts.threads_below(load.settings.max_threads) {
            Admission::Grow
        } else if self.reserved > 0 {
            self.unreserve();
            Admission::Enqueue
        } else if self.counts.queue_size() < load.settings.queue.capacity() {
            Admission::Enqueue
        } else {
            return Admission::Reject;
        };
        self.counts.add(0, -1);
        admission
    }

    fn task_ended(&mut self) {
        self.counts.add(0, 1);
    }

    fn thread_added(&mut self, load: &Load) {
        self.counts.add(1, 1);
        // Growth pauses eviction.
        self.evict_threshold = Some(load.now + load.settings.idle_timeout);
    }

    fn thread_removed(&mut self) {
        self.counts.add(-1, -1);
        if self.counts.net_idle() < 0 && self.reserved > 0 {
            self.unreserve();
        }
    }

    fn wanted_threads(&self, load: &Load) -> usize {
        let needed = (self.counts.threads() - self.counts.net_idle()) as usize;
        needed.max(load.settings.min_threads)
    }

    fn may_retire(&mut self, load: &Load) -> bool {
        // An unused reserve shrinks to one thread.
        if self.reserved > load.settings.reserved_threads.min(1) {
            self.unreserve();
        }
        let above_min = !self.counts.threads_below(load.settings.min_threads + 1);
        above_min && self.counts.net_idle() > 0 && self.evict(load)
    }

    fn claim_reserved(&mut self, load: &Load) -> Claim {
        while self.reserved > load.settings.reserved_threads {
            self.unreserve();
        }
        if self.reserved > 0 {
            self.reserved -= 1;
            return Claim::Granted;
        }
        // A miss sets one thread aside for next time, unless jobs are waiting for one.
        let can_grow = self.counts.threads_below(load.settings.max_threads);
        let claim = match self.counts.net_idle() {
            _ if load.settings.reserved_threads == 0 => return Claim::Declined,
            1.. => Claim::Declined,
            0 if can_grow => Claim::DeclinedAndGrow,
            _ => return Claim::Declined,
        };
        self.reserve();
        claim
    }

    fn return_reserved(&mut self, load: &Load) {
        if self.reserved < load.settings.reserved_threads && self.counts.net_idle() > 0 {
            self.reserve();
        }
    }

    fn is_low_on_threads(&self, load: &Load) -> bool {
        let ready = (load.settings.max_threads + self.reserved) as i64;
        let spare = ready - i64::from(self.counts.threads()) + i64::from(self.counts.net_idle());
        spare.max(0) as usize <= load.settings.low_threads_threshold
    }

    /// The staged stop: half the time to finish unasked, and half after an interrupt.
    fn interrupt_after(&self, deadline: Duration) -> Duration {
        deadline / 2
    }

    fn dump(&self, load: &Load) -> Option<String> {
        let threshold = self.evict_threshold.unwrap_or(load.now);
        Some(format!(
            "net idle {}, reserved {} of {}, eviction paused for {:.1?}",
            self.counts.net_idle(),
            self.reserved,
            load.settings.reserved_threads,
            threshold.saturating_duration_since(load.now),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::executor::Kinds;

    #[test]
    fn j2_three_threads_retire_in_each_idle_timeout_after_a_pause() {
        let options = Options {
            min_threads: Some(2),
            idle_timeout: Some(Duration::from_secs(1)),
            max_evict_count: Some(3),
            ..Options::default()
        };
        let settings = &Kinds::default().get("jetty").unwrap().settings(&options).unwrap();
        let mut load = Load { settings, threads: 10, submitted: 0, now: Instant::now() };
        let mut pool = QueuedThreadPool::default();
        (0..10).for_each(|_| pool.thread_added(&load));

        let after_each_second = [(); 5].map(|()| {
            load.now += settings.idle_timeout;
            for _ in 0..pool.counts.threads() {
                if pool.may_retire(&load) {
                    pool.thread_removed();
                }
            }
            pool.counts.threads()
        });
        assert_eq!(after_each_second, [10, 7, 4, 2, 2]);
    }
}

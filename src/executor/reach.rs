//! Works out how wide a pool gets by asking its policy, so that it holds for any kind.

use std::time::Instant;

use super::{Admission, Load, Settings};

impl Settings {
    /// How many tasks can run before one has to queue. That is `max_threads` for a kind that grows
    /// first, and the core size for one that queues first. `adaptive` grows first for tasks that
    /// block, which are the ones that could keep a pool from others.
    pub fn threads_before_queueing(&self) -> usize {
        let mut policy = self.kind.policy();
        let mut load = Load { settings: self, threads: 0, submitted: 0, now: Instant::now() };
        while load.can_grow() && policy.admit(&load) == Admission::Grow {
            load.threads += 1;
            load.submitted += 1;
            policy.thread_added(&load);
        }
        load.threads.max(1)
    }
}

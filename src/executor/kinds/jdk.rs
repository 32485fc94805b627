//! `jdk`: core threads, then the queue, then more threads, then rejection.
//!
//! The pool grows past its core size only when the queue is full, so a long queue keeps it there.
//! Tomcat's and Dubbo's pools are this one with other sizes or another queue.

use crate::executor::{Admission, Load, Options, Policy, Settings};

pub(super) struct ThreadPoolExecutor;

impl Policy for ThreadPoolExecutor {
    fn configure(&self, settings: &mut Settings, options: &Options) {
        settings.core_timeout = options.core_timeout.unwrap_or(false);
    }

    fn admit(&mut self, load: &Load) -> Admission {
        execute(load, load.settings.min_threads, load.has_room())
    }

    fn threads_before_queueing(&self, settings: &Settings) -> usize {
        if settings.queue.capacity() == 0 { settings.max_threads } else { settings.min_threads }
    }

    /// Core threads for the tasks at hand, and others only for what overflows the queue.
    fn wanted_threads(&self, load: &Load) -> usize {
        let overflow = load.submitted.saturating_sub(load.queue_capacity);
        load.submitted.min(load.settings.min_threads).max(overflow)
    }

    fn may_retire(&mut self, load: &Load) -> bool {
        load.settings.core_timeout || load.threads > load.settings.min_threads
    }
}

/// The four steps of `ThreadPoolExecutor.execute`, given the queue's answer to `offer`.
pub(super) fn execute(load: &Load, core_pool_size: usize, queue_accepts: bool) -> Admission {
    if load.threads < core_pool_size {
        Admission::Grow
    } else if queue_accepts {
        Admission::Enqueue
    } else if load.can_grow() {
        Admission::Grow
    } else {
        Admission::Reject
    }
}

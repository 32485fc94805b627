//! Dubbo's four pools: `fixed`, `cached`, `limited` and `eager`.

use super::jdk::{self, ThreadPoolExecutor};
use super::tomcat::TaskQueue;
use crate::executor::{Admission, Load, Options, Policy, Settings};

/// The JDK's pool with its core size at the maximum. No thread retires.
pub(super) struct FixedThreadPool;

impl Policy for FixedThreadPool {
    fn configure(&self, settings: &mut Settings, _: &Options) {
        settings.min_threads = settings.max_threads;
    }

    fn admit(&mut self, load: &Load) -> Admission {
        jdk::execute(load, load.settings.max_threads, load.has_room())
    }

    fn may_retire(&mut self, _: &Load) -> bool {
        false
    }
}

/// The JDK's order, by default with no core and no queue. `limited` is one that never shrinks.
pub(super) struct CachedThreadPool {
    pub shrinks: bool,
}

impl Policy for CachedThreadPool {
    fn admit(&mut self, load: &Load) -> Admission {
        ThreadPoolExecutor.admit(load)
    }

    fn threads_before_queueing(&self, settings: &Settings) -> usize {
        ThreadPoolExecutor.threads_before_queueing(settings)
    }

    fn wanted_threads(&self, load: &Load) -> usize {
        ThreadPoolExecutor.wanted_threads(load)
    }

    fn may_retire(&mut self, load: &Load) -> bool {
        self.shrinks && load.threads > load.settings.min_threads
    }
}

/// Tomcat's queue with no threads started ahead.
///
/// Dubbo compares the threads with those that are active, so a burst sees one idle thread several
/// times and queues when it should grow. This one compares them with the tasks submitted.
pub(super) struct EagerThreadPool;

impl Policy for EagerThreadPool {
    fn admit(&mut self, load: &Load) -> Admission {
        TaskQueue { load, submitted_count: load.submitted + 1 }.execute()
    }
}

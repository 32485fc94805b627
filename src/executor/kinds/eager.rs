//! `eager`: Dubbo's grow-first pool, which is Tomcat's queue with no threads started ahead.
//!
//! Dubbo compares the threads with those that are active, so a burst sees one idle thread several
//! times and queues when it should grow. This one compares them with the tasks submitted.

use super::Defaults;
use super::tomcat::TaskQueue;
use crate::executor::{Admission, Load, Policy, Queue};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 0, max_threads: 2048, queue: Queue::Bounded(1024) };

pub(super) struct EagerThreadPool;

impl Policy for EagerThreadPool {
    fn admit(&mut self, load: &Load) -> Admission {
        let submitted_count = load.submitted + 1;
        TaskQueue { load, submitted_count }.execute()
    }
}

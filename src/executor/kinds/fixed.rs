//! `fixed`: Dubbo's default, and the JDK's pool with its core size at the maximum.
//!
//! Each of the first `max_threads` tasks starts a thread, and no thread retires.

use super::{Defaults, jdk};
use crate::executor::{Admission, Load, Options, Policy, Queue, Settings};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 200, max_threads: 200, queue: Queue::Bounded(0) };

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

//! `cached`: the JDK's order with no core and no queue, so threads come and go with the load.

use super::Defaults;
use super::jdk::ThreadPoolExecutor;
use crate::executor::{Admission, Load, Policy, Queue};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 0, max_threads: 2048, queue: Queue::Bounded(0) };

pub(super) struct CachedThreadPool;

impl Policy for CachedThreadPool {
    fn admit(&mut self, load: &Load) -> Admission {
        ThreadPoolExecutor.admit(load)
    }

    fn wanted_threads(&self, load: &Load) -> usize {
        ThreadPoolExecutor.wanted_threads(load)
    }
}

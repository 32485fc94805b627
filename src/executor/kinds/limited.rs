//! `limited`: grows as `cached` does and never shrinks, so a second burst finds its threads ready.

use super::Defaults;
use super::jdk::ThreadPoolExecutor;
use crate::executor::{Admission, Load, Policy, Queue};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 0, max_threads: 200, queue: Queue::Bounded(0) };

pub(super) struct LimitedThreadPool;

impl Policy for LimitedThreadPool {
    fn admit(&mut self, load: &Load) -> Admission {
        ThreadPoolExecutor.admit(load)
    }

    fn wanted_threads(&self, load: &Load) -> usize {
        ThreadPoolExecutor.wanted_threads(load)
    }

    fn may_retire(&mut self, _: &Load) -> bool {
        false
    }
}

//! `adaptive`: an idle thread, else a new one, else the queue, all within a limit that moves.
//!
//! The pool applies the limit, and `governor` sets it. Blocked tasks raise it as far as
//! `max_threads`, so that is also this kind's answer to how many can run before one must queue.

use super::Defaults;
use crate::executor::{Admission, Load, Policy, Queue};

pub(super) const DEFAULTS: Defaults =
    Defaults { min_threads: 1, max_threads: 2048, queue: Queue::Bounded(8192) };

pub(super) struct Adaptive;

impl Policy for Adaptive {
    fn admit(&mut self, load: &Load) -> Admission {
        if load.submitted < load.threads { Admission::Enqueue } else { Admission::Grow }
    }
}

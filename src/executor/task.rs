//! A unit of work, and the ways in which it can end.
//!
//! No method of a task, its destructor included, is ever called under the pool's lock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::{error, fmt, mem};

/// Work for an [`Executor`](super::Executor). A panic in any method is contained.
pub trait Task: Send + Sync {
    /// Does the work, at most once, on a pool thread. It may block.
    fn run(&self);

    /// Called exactly once for each accepted task that was not cancelled, after its slot is free
    /// and the counts are updated: whoever learns of the result here can submit again at once.
    /// Neither it nor the task's destructor may block: the thread already counts as available.
    fn finish(&self, outcome: Outcome);

    /// A few words for reports and dumps. Called from another thread, perhaps during `run`.
    fn describe(&self) -> String;

    /// Asks a running task to return soon, because a shutdown is running out of time.
    /// Called from another thread, perhaps just before or after `run`. It must not block.
    fn interrupt(&self) {}
}

/// How an accepted task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It ran and returned.
    Completed,
    /// It ran and panicked.
    Panicked,
    /// It never ran.
    Refused(Rejection),
}

/// Why a task will not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// Every thread is busy and the queue is full.
    Saturated,
    /// `adaptive`: tasks keep arriving faster than any number of threads would run them.
    Overloaded,
    /// It waited for longer than `queue_timeout`.
    Expired,
    /// The executor was shut down.
    ShutDown,
    /// The pool has no thread, and the system would not start one.
    NoThread,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Saturated => "every thread is busy and the queue is full",
            Self::Overloaded => "work is arriving faster than it can be done",
            Self::Expired => "no thread came free within queue_timeout",
            Self::ShutDown => "the executor is shutting down",
            Self::NoThread => "no thread could be started",
        })
    }
}

impl error::Error for Rejection {}

/// Names an accepted task, for [`Executor::cancel`](super::Executor::cancel).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) pool: u64,
    pub(super) job: u64,
    pub(super) waiting: bool,
}

impl Ticket {
    /// Whether there was no thread for the task when it was admitted. An `adaptive` executor holds
    /// tasks back as a matter of course, and says so only if it is full or its queue is standing.
    pub fn is_waiting(&self) -> bool {
        self.waiting
    }
}

/// A closure as a task.
pub(super) struct Closure<F>(Mutex<Option<F>>);

impl<F> Closure<F> {
    pub(super) fn new(work: F) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(work))))
    }

    pub(super) fn take(&self) -> Option<F> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<F: FnOnce() + Send> Task for Closure<F> {
    fn run(&self) {
        if let Some(work) = self.take() {
            work();
        }
    }

    fn finish(&self, _: Outcome) {}

    fn describe(&self) -> String {
        std::any::type_name::<F>().to_owned()
    }
}

/// Runs somebody else's code, and gives `None` if it panics.
pub(super) fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    let payload = match catch_unwind(AssertUnwindSafe(code)) {
        Ok(value) => return Some(value),
        Err(payload) => payload,
    };
    // The payload's destructor can panic too.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    None
}

/// Tells a task how it ended, and lets go of it.
pub(super) fn finish(task: Arc<dyn Task>, outcome: Outcome) {
    contain(|| task.finish(outcome));
    contain(|| drop(task));
}

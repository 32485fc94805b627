//! The decisions that make one kind of executor differ from another.

use std::time::{Duration, Instant};

use super::{Options, Settings};

/// The pool as a policy sees it. A thread counts from the moment it is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Load<'a> {
    /// The settings in force, which a resize may replace.
    pub settings: &'a Settings,
    /// Threads, whether starting, idle or busy.
    pub threads: usize,
    /// Tasks accepted and not yet ended, without the one being admitted.
    pub submitted: usize,
    /// The latest time that the pool has read. It never goes back.
    pub now: Instant,
}

impl Load<'_> {
    /// Whether a thread may be added.
    pub fn can_grow(&self) -> bool {
        self.threads < self.settings.max_threads
    }

    /// Whether one more task would find an idle thread or a place in the queue.
    pub fn has_room(&self) -> bool {
        self.submitted < self.threads.saturating_add(self.settings.queue.capacity())
    }
}

/// What to do with a new task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Give it to an idle thread, or else to the back of the queue.
    Enqueue,
    /// Add a thread for it. It overtakes any task that is waiting.
    Grow,
    /// Refuse it.
    Reject,
}

/// The answer to [`Executor::try_execute`](super::Executor::try_execute).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// An idle thread was set aside, and the task has it.
    Granted,
    /// No thread was set aside.
    Declined,
    /// No thread was set aside; add one for next time.
    DeclinedAndGrow,
}

/// The rules of one kind of executor. Only [`admit`](Self::admit) is required.
///
/// Each executor has its own policy and calls it under its lock, so a method must be quick, and
/// must neither panic nor call the executor. Whatever a policy answers, the pool stays within
/// `max_threads`, holds no more than `max_threads` plus `queue` tasks, and keeps a thread while
/// it has a task.
pub trait Policy: Send {
    /// Copies the keys that only this kind uses into `settings`, which is validated afterwards.
    fn configure(&self, _settings: &mut Settings, _options: &Options) {}

    /// Decides on a new task.
    fn admit(&mut self, load: &Load) -> Admission;

    /// A task that was admitted or granted has ended, whether or not it ran.
    fn task_ended(&mut self) {}

    /// A thread was counted. `load` includes it.
    fn thread_added(&mut self, _load: &Load) {}

    /// A thread retired, or failed to start.
    fn thread_removed(&mut self) {}

    /// How many threads to grow to at start, after a resize, and after a thread failed to start.
    /// By default, one for each task.
    fn wanted_threads(&self, load: &Load) -> usize {
        load.submitted
    }

    /// Whether a thread that has been idle for `idle_timeout` retires. If not, it asks again
    /// after as long. By default, the pool shrinks to `min_threads`.
    fn may_retire(&mut self, load: &Load) -> bool {
        load.threads > load.settings.min_threads
    }

    /// Decides on a task that must start now or not at all. By default, none can.
    fn claim_reserved(&mut self, _load: &Load) -> Claim {
        Claim::Declined
    }

    /// A granted task has run. Called after [`task_ended`](Self::task_ended).
    fn return_reserved(&mut self, _load: &Load) {}

    /// Whether no more than `low_threads_threshold` further tasks could start.
    fn is_low_on_threads(&self, load: &Load) -> bool {
        let spare = load.settings.max_threads.saturating_sub(load.submitted);
        spare <= load.settings.low_threads_threshold
    }

    /// How far into a shutdown the running tasks are interrupted. By default, at its deadline.
    fn interrupt_after(&self, deadline: Duration) -> Duration {
        deadline
    }

    /// A line about the policy's own state, for a dump.
    fn dump(&self, _load: &Load) -> Option<String> {
        None
    }
}

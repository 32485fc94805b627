//! A kind of executor: the [`Policy`] that makes its decisions, and the [`Settings`] that it reads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::options::{Defaults, LONGEST_WAIT, MOST_THREADS, Options, Queue, SettingsError};

/// The pool as a policy sees it. A thread counts from the moment it is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Load<'a> {
    /// The settings in force, which a resize may replace.
    pub settings: &'a Settings,
    /// Threads, whether starting, idle or busy.
    pub threads: usize,
    /// Tasks admitted and not yet ended, without the one being admitted.
    pub submitted: usize,
    /// The latest time that the pool has read. It never goes back.
    pub now: Instant,
    /// The part of `queue` that tasks waiting for their share have left over.
    pub(super) queue_capacity: usize,
}

impl Load<'_> {
    /// Whether a thread may be added.
    pub fn can_grow(&self) -> bool {
        self.threads < self.settings.max_threads
    }

    /// Whether one more task would find an idle thread or a place in the queue.
    pub fn has_room(&self) -> bool {
        self.submitted < self.threads.saturating_add(self.queue_capacity)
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

    /// How many tasks run before one has to queue. The shares of the apps on an executor are
    /// parts of this. By default `max_threads`, which is right for a kind that grows first.
    fn threads_before_queueing(&self, settings: &Settings) -> usize {
        settings.max_threads
    }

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

/// A named set of rules. Two kinds are equal if their names are.
#[derive(Clone)]
pub struct Kind {
    name: Arc<str>,
    defaults: Defaults,
    policy: Arc<dyn Fn() -> Box<dyn Policy> + Send + Sync>,
    /// Whether a governor limits how many tasks run at once.
    pub(super) is_governed: bool,
}

impl Kind {
    pub(super) fn new<P: Policy + 'static>(
        name: &str,
        defaults: Defaults,
        policy: impl Fn() -> P + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_lowercase().into(),
            defaults,
            policy: Arc::new(move || Box::new(policy())),
            is_governed: false,
        }
    }

    /// The name that selects it, in lower case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Completes `options` with this kind's defaults, and validates the result.
    pub fn settings(&self, options: &Options) -> Result<Settings, SettingsError> {
        let defaults = self.defaults;
        let at_least = options.min_threads.unwrap_or(0).min(MOST_THREADS);
        let max_threads = options.max_threads.unwrap_or(defaults.max_threads.max(at_least));
        let mut settings = Settings {
            kind: self.clone(),
            min_threads: options.min_threads.unwrap_or(defaults.min_threads.min(max_threads)),
            max_threads,
            queue: options.queue.unwrap_or(defaults.queue),
            idle_timeout: options.idle_timeout.unwrap_or(Duration::from_secs(60)),
            queue_timeout: options.queue_timeout.unwrap_or(Duration::from_secs(30)),
            core_timeout: false,
            reserved_threads: 0,
            max_evict_count: 1,
            // An idle pool of one thread is not low on threads.
            low_threads_threshold: options
                .low_threads_threshold
                .unwrap_or(usize::from(max_threads > 1)),
        };
        self.policy().configure(&mut settings, options);
        settings.validate()?;
        Ok(settings)
    }

    pub(super) fn policy(&self) -> Box<dyn Policy> {
        (self.policy)()
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kind {}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}

/// The values that an executor runs with. It displays as a one-line summary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Whose rules apply.
    pub kind: Kind,
    /// The pool does not shrink below this. The JDK calls it the core size.
    pub min_threads: usize,
    /// The pool does not grow above this.
    pub max_threads: usize,
    /// How many tasks may wait for a thread.
    pub queue: Queue,
    /// How long a thread stays idle before it may retire.
    pub idle_timeout: Duration,
    /// How long a task may wait for a thread before it is refused.
    pub queue_timeout: Duration,
    /// `jdk`: idle threads retire below `min_threads` too.
    pub core_timeout: bool,
    /// `jetty`: how many idle threads may be set aside for `try_execute`.
    pub reserved_threads: usize,
    /// `jetty`: how many threads may retire in one `idle_timeout`.
    pub max_evict_count: usize,
    /// The pool is low on threads when it could start no more than this many further tasks.
    pub low_threads_threshold: usize,
}

impl Settings {
    /// How many tasks can run before one has to queue. See [`Policy::threads_before_queueing`].
    pub fn threads_before_queueing(&self) -> usize {
        self.kind.policy().threads_before_queueing(self).clamp(1, self.max_threads)
    }

    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let (min, max) = (self.min_threads, self.max_threads);
        let too_many = |key, threads| {
            let problem = format!("{key} is {threads}, above the limit of {MOST_THREADS}");
            SettingsError::new(key, problem, format!("use {MOST_THREADS} or fewer"))
        };
        if max == 0 {
            let problem = "max_threads is 0, so nothing could run";
            return Err(SettingsError::new("max_threads", problem, "use 1 or more"));
        }
        if max > MOST_THREADS {
            return Err(too_many("max_threads", max));
        }
        if min > MOST_THREADS {
            return Err(too_many("min_threads", min));
        }
        if min > max {
            return Err(SettingsError::new(
                "min_threads",
                format!("min_threads ({min}) is above max_threads ({max})"),
                format!("lower min_threads to {max} or less, or raise max_threads to {min}"),
            ));
        }
        if self.reserved_threads >= max {
            let reserved = self.reserved_threads;
            return Err(SettingsError::new(
                "reserved_threads",
                format!("reserved_threads ({reserved}) leaves none of max_threads ({max}) over"),
                format!("use {} or fewer, or raise max_threads", max - 1),
            ));
        }
        if self.max_evict_count == 0 {
            let problem = "max_evict_count is 0, so no thread could ever retire";
            let fix = "use 1 or more; to keep every thread, raise min_threads";
            return Err(SettingsError::new("max_evict_count", problem, fix));
        }
        validate_timeout("idle_timeout", self.idle_timeout)?;
        validate_timeout("queue_timeout", self.queue_timeout)
    }
}

fn validate_timeout(key: &'static str, timeout: Duration) -> Result<(), SettingsError> {
    if (Duration::from_millis(1)..=LONGEST_WAIT).contains(&timeout) {
        return Ok(());
    }
    let problem = format!("{key} is {timeout:?}, which is not between 1 ms and 365 days");
    let fix = "use a duration in that range, such as \"30s\"";
    Err(SettingsError::new(key, problem, fix))
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, ", self.kind)?;
        if self.min_threads != self.max_threads {
            write!(f, "{} to ", self.min_threads)?;
        }
        let plural = if self.max_threads == 1 { "" } else { "s" };
        write!(f, "{} thread{plural}, ", self.max_threads)?;
        match self.queue {
            Queue::Bounded(0) => f.write_str("direct hand-off"),
            queue => write!(f, "queue {queue}, queue_timeout {:?}", self.queue_timeout),
        }
    }
}

//! What an operator asks of an executor, and the checked values that it runs with.

use std::time::Duration;
use std::{error, fmt};

use super::Kind;

/// Each thread takes four of the 65,530 memory mappings that Linux allows a process by default.
pub(super) const MOST_THREADS: usize = 10_000;
/// Keeps every deadline far from the end of the clock.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// How many tasks may wait for a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// At most this many. 0 is direct hand-off: a task gets a thread or is rejected.
    Bounded(usize),
    /// Any number.
    Unbounded,
}

impl Queue {
    /// The limit as a number, which is `usize::MAX` when there is none.
    pub fn capacity(self) -> usize {
        match self {
            Self::Bounded(capacity) => capacity,
            Self::Unbounded => usize::MAX,
        }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bounded(capacity) => capacity.fmt(f),
            Self::Unbounded => f.write_str("unbounded"),
        }
    }
}

/// The keys that were given. [`Kind::settings`] fills in the rest, and ignores those that the
/// kind does not use. [`Settings`] explains each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// See [`Settings::min_threads`].
    pub min_threads: Option<usize>,
    /// See [`Settings::max_threads`].
    pub max_threads: Option<usize>,
    /// See [`Settings::queue`].
    pub queue: Option<Queue>,
    /// See [`Settings::idle_timeout`].
    pub idle_timeout: Option<Duration>,
    /// See [`Settings::queue_timeout`].
    pub queue_timeout: Option<Duration>,
    /// See [`Settings::core_timeout`].
    pub core_timeout: Option<bool>,
    /// See [`Settings::reserved_threads`].
    pub reserved_threads: Option<usize>,
    /// See [`Settings::max_evict_count`].
    pub max_evict_count: Option<usize>,
    /// See [`Settings::low_threads_threshold`].
    pub low_threads_threshold: Option<usize>,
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

/// A value that an executor cannot run with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError {
    /// The key at fault, as the conf file spells it.
    pub key: &'static str,
    /// What is wrong with it.
    pub problem: String,
    /// What to write instead.
    pub fix: String,
}

impl SettingsError {
    pub(super) fn new(
        key: &'static str,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { key, problem: problem.into(), fix: fix.into() }
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.problem, self.fix)
    }
}

impl error::Error for SettingsError {}

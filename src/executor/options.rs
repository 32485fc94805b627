//! What an operator asks of an executor, before it is checked.

use std::time::Duration;
use std::{error, fmt};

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

/// The keys that were given. [`Kind::settings`](super::Kind::settings) fills in the rest, and ignores those that the
/// kind does not use. [`Settings`](super::Settings) explains each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// See [`Settings::min_threads`](super::Settings::min_threads).
    pub min_threads: Option<usize>,
    /// See [`Settings::max_threads`](super::Settings::max_threads).
    pub max_threads: Option<usize>,
    /// See [`Settings::queue`](super::Settings::queue).
    pub queue: Option<Queue>,
    /// See [`Settings::idle_timeout`](super::Settings::idle_timeout).
    pub idle_timeout: Option<Duration>,
    /// See [`Settings::queue_timeout`](super::Settings::queue_timeout).
    pub queue_timeout: Option<Duration>,
    /// See [`Settings::core_timeout`](super::Settings::core_timeout).
    pub core_timeout: Option<bool>,
    /// See [`Settings::reserved_threads`](super::Settings::reserved_threads).
    pub reserved_threads: Option<usize>,
    /// See [`Settings::max_evict_count`](super::Settings::max_evict_count).
    pub max_evict_count: Option<usize>,
    /// See [`Settings::low_threads_threshold`](super::Settings::low_threads_threshold).
    pub low_threads_threshold: Option<usize>,
}

/// The values that a kind takes for the keys left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Defaults {
    /// Lowered to `max_threads` if that is set below it.
    pub min_threads: usize,
    /// Raised to `min_threads` if that is set above it.
    pub max_threads: usize,
    /// How many tasks may wait for a thread.
    pub queue: Queue,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { min_threads: 10, max_threads: 200, queue: Queue::Bounded(1024) }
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

//! What an executor tells of itself: its figures, and what its threads are running.

use std::fmt::{self, Write};
use std::time::Duration;

use serde::de::Error;
use serde::ser::{Serialize, SerializeStruct, Serializer};
use serde::{Deserialize, Deserializer};

/// An executor's figures, all from one instant.
///
/// A task is active from the moment there is a thread for it, even one that is still waking up.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The name of its kind.
    pub kind: String,
    /// Threads now: `idle` plus `active`.
    pub threads: usize,
    /// Threads with no task.
    pub idle: usize,
    /// Threads with a task.
    pub active: usize,
    /// Tasks with no thread.
    pub queued: usize,
    /// `queued` plus `active`.
    pub submitted_count: usize,
    /// The most threads there have been at once.
    pub largest: usize,
    /// Tasks that ran, including those that panicked.
    pub completed: u64,
    /// Tasks refused for any reason but `queue_timeout`.
    pub rejected: u64,
    /// The setting in force.
    pub min_threads: usize,
    /// The setting in force.
    pub max_threads: usize,
    /// Tasks refused for waiting longer than `queue_timeout`.
    pub expired: u64,
    /// Tasks withdrawn before they ran.
    pub cancelled: u64,
    /// Tasks that panicked.
    pub panicked: u64,
    /// Times that the system would not start a thread.
    pub failed_spawns: u64,
    /// Whether no more than `low_threads_threshold` further tasks could start.
    pub low_on_threads: bool,
    /// The time from admission to start, of every task that started.
    pub queue_wait: QueueWait,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, max_threads, active, idle, largest, queued, .. } = self;
        let Self { completed, rejected, expired, .. } = self;
        write!(
            f,
            "threads {threads} of {max_threads} (active {active}, idle {idle}, largest {largest}), \
             queued {queued}, completed {completed}, rejected {rejected}, expired {expired}"
        )
    }
}

/// A histogram of waits. It serializes as `bounds_seconds`, `counts` and `sum_seconds`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueWait {
    /// The waits in each bucket, not cumulative. The last bucket has no upper bound.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    /// All the waits together.
    pub sum: Duration,
}

impl QueueWait {
    /// The longest wait that falls in each bucket.
    pub const BOUNDS: [Duration; 9] = [
        Duration::from_micros(50),
        Duration::from_micros(250),
        Duration::from_millis(1),
        Duration::from_millis(5),
        Duration::from_millis(25),
        Duration::from_millis(100),
        Duration::from_millis(500),
        Duration::from_millis(2500),
        Duration::from_secs(10),
    ];

    pub(super) fn record(&mut self, wait: Duration) {
        let bucket = Self::BOUNDS.iter().take_while(|bound| wait > **bound).count();
        self.counts[bucket] += 1;
        self.sum = self.sum.saturating_add(wait);
    }
}

impl Serialize for QueueWait {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("QueueWait", 3)?;
        fields.serialize_field("bounds_seconds", &Self::BOUNDS.map(|bound| bound.as_secs_f64()))?;
        fields.serialize_field("counts", &self.counts)?;
        fields.serialize_field("sum_seconds", &self.sum.as_secs_f64())?;
        fields.end()
    }
}

impl<'de> Deserialize<'de> for QueueWait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            counts: [u64; QueueWait::BOUNDS.len() + 1],
            sum_seconds: f64,
        }
        let Fields { counts, sum_seconds } = Fields::deserialize(deserializer)?;
        Ok(Self { counts, sum: Duration::try_from_secs_f64(sum_seconds).map_err(Error::custom)? })
    }
}

/// A task on a thread. It displays on one line, whatever the task says of itself.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct Running {
    /// The thread's name.
    pub thread: String,
    /// The task's description.
    pub task: String,
    /// How long it has been running.
    pub age: Duration,
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {:.1?}: ", self.thread, self.age)?;
        self.task.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => f.write_char(c),
        })
    }
}

/// What a shutdown left undone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stopped {
    /// The threads that were still running a task at the deadline.
    pub stuck: Vec<Running>,
    /// How many tasks had not started by the deadline, and were refused.
    pub abandoned: usize,
}

impl Stopped {
    /// Whether no task was left running or waiting.
    pub fn is_clean(&self) -> bool {
        self.stuck.is_empty() && self.abandoned == 0
    }
}

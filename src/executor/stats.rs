//! What an executor tells of itself: its figures, and what its threads are running.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::durations::{DECADES, Durations, Histogram, STEPS, bucket_of};

/// An executor's figures, all from one instant.
///
/// A task is active from the moment there is a thread for it, even one that is still waking up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Those of `queued` that wait for their share of the threads.
    pub held_back: usize,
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "SerializedWait", from = "SerializedWait")]
pub struct QueueWait {
    /// The waits in each bucket, not cumulative. The last bucket has no upper bound.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    /// All the waits together.
    pub sum: Duration,
    /// The same waits, for percentiles.
    pub(crate) fine: Durations,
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
}

/// Where waits are counted as tasks start.
#[derive(Default)]
pub(crate) struct WaitRecorder {
    counts: Box<[[u64; STEPS]; DECADES]>,
    nanos: u128,
}

impl WaitRecorder {
    pub fn record(&mut self, wait: Duration) {
        let nanos = wait.as_nanos() as u64;
        let (decade, step) = bucket_of(nanos);
        self.counts[decade][step] += 1;
        self.nanos += u128::from(nanos);
    }

    pub fn read(&self) -> QueueWait {
        let sum = Duration::from_secs_f64(self.nanos as f64 / 1e9);
        let fine = Durations::new(self.counts.as_flattened().iter().copied().enumerate(), sum);
        let counts = fine.coarse(&QueueWait::BOUNDS).counts.try_into().unwrap_or_default();
        QueueWait { counts, sum, fine }
    }
}

#[derive(Serialize, Deserialize)]
struct SerializedWait {
    #[serde(flatten)]
    histogram: Histogram,
    #[serde(default, skip_serializing_if = "Durations::is_empty")]
    fine: Durations,
}

impl From<QueueWait> for Histogram {
    fn from(QueueWait { counts, sum, .. }: QueueWait) -> Self {
        let bounds_seconds = QueueWait::BOUNDS.iter().map(Duration::as_secs_f64).collect();
        Self { bounds_seconds, counts: counts.into(), sum_seconds: sum.as_secs_f64() }
    }
}

impl From<QueueWait> for SerializedWait {
    fn from(mut wait: QueueWait) -> Self {
        Self { fine: std::mem::take(&mut wait.fine), histogram: wait.into() }
    }
}

impl From<SerializedWait> for QueueWait {
    fn from(SerializedWait { histogram, fine }: SerializedWait) -> Self {
        let sum = Duration::try_from_secs_f64(histogram.sum_seconds).unwrap_or_default();
        Self { counts: histogram.counts.try_into().unwrap_or_default(), sum, fine }
    }
}

/// A task on a thread. It displays on one line, whatever the task says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running {
    /// The thread's name.
    pub thread: String,
    /// The kernel's number for the thread, as `top` and `gdb` show it. 0 if it is not known.
    pub thread_id: i32,
    /// The task's description.
    pub task: String,
    /// The task's id, if it has one.
    pub task_id: Option<String>,
    /// How long it has been running.
    pub age: Duration,
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {:.1?}: {}", self.thread, self.age, self.task.escape_debug())
    }
}

/// What the threads of an executor were doing when it had to refuse a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The executor's name.
    pub executor: String,
    /// Its figures.
    pub stats: Stats,
    /// Its tasks, longest running first.
    pub running: Vec<Running>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executor {} is exhausted: {}", self.executor, self.stats)?;
        self.running.iter().try_for_each(|running| write!(f, "\n  {running}"))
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

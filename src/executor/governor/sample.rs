//! What the governor is told about a pool.

use std::time::Duration;

/// How many threads of one age group a sample looks at.
pub const PROBED_THREADS: usize = 8;
/// A task that has run for this long is *old*: it says nothing of what new tasks will do.
pub const OLD: Duration = Duration::from_millis(200);

/// What a pool is doing now, and what it did since the sample before.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub elapsed: Duration,
    /// Tasks submitted, whether accepted or not.
    pub offered: u64,
    pub completed: u64,
    /// Tasks that wait for a thread or for their share.
    pub waiting: usize,
    /// How long each running task has run.
    pub ages: Vec<Duration>,
    pub young: AgeGroup,
    pub old: AgeGroup,
}

/// Estimates for the running tasks of one age group.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgeGroup {
    /// How many neither have a CPU nor wait for one.
    pub blocked: f64,
    /// How many cores they kept busy.
    pub cpu: f64,
}

impl Sample {
    pub(super) fn running(&self) -> usize {
        self.ages.len()
    }
}

/// Samples added up.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub seconds: f64,
    thread_seconds: f64,
    pub offered: f64,
    pub completed: f64,
    pub most_running: usize,
}

impl Totals {
    pub fn add(&mut self, sample: &Sample) {
        let seconds = sample.elapsed.as_secs_f64();
        self.seconds += seconds;
        self.thread_seconds += seconds * sample.running() as f64;
        self.offered += sample.offered as f64;
        self.completed += sample.completed as f64;
        self.most_running = self.most_running.max(sample.running());
    }

    /// Completions a second.
    pub fn rate(&self) -> f64 {
        self.completed / self.seconds
    }

    pub fn mean_running(&self) -> f64 {
        self.thread_seconds / self.seconds
    }

    /// By Little's law, which counts the tasks that have not ended too.
    pub fn seconds_per_task(&self) -> f64 {
        self.thread_seconds / self.completed
    }
}

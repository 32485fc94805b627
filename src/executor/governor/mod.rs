//! The controller of the `adaptive` kind: samples in, verdicts out.
//!
//! It reads no clock, thread or pool, and uses nothing outside this folder, so the same samples
//! always give the same verdicts. The README beside this file gives the reasoning.

mod climber;
mod mix;
mod shedder;

use std::fmt;
use std::time::Duration;

use climber::Climber;
use mix::Mix;
use shedder::Shedder;

/// How many threads of one age group a sample looks at.
pub(super) const PANEL: usize = 8;
/// A task that has run for this long is *old*: it says nothing of what new tasks will do.
pub(super) const OLD: Duration = Duration::from_millis(200);

/// What a pool is doing now, and what it did since the sample before.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub(super) elapsed: Duration,
    /// Tasks submitted, whether accepted or not.
    pub(super) offered: u64,
    pub(super) completed: u64,
    /// Tasks that no thread is coming for.
    pub(super) waiting: usize,
    /// How long each running task has run.
    pub(super) ages: Vec<Duration>,
    pub(super) young: Group,
    pub(super) old: Group,
}

/// Estimates for the running tasks of one age group.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Group {
    /// How many neither have a CPU nor wait for one.
    pub(super) blocked: f64,
    /// How many cores they kept busy.
    pub(super) cpu: f64,
}

impl Sample {
    fn running(&self) -> usize {
        self.ages.len()
    }
}

/// What the pool is to keep to until the next sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    /// How many tasks may run at once. Never 0.
    pub(super) limit: usize,
    /// More threads were seen not to help, so the limit holds even if the queue is full.
    pub(super) is_firm: bool,
    /// Set in an overload: how many tasks may wait. The rest are refused.
    pub(super) most_waiting: Option<usize>,
}

pub(super) struct Governor {
    mix: Mix,
    climber: Climber,
    shedder: Shedder,
}

impl Governor {
    pub(super) fn new(cores: usize) -> Self {
        Self { mix: Mix::new(cores), climber: Climber::new(cores), shedder: Shedder::default() }
    }

    pub(super) fn observe(&mut self, sample: &Sample) {
        self.mix.observe(sample);
        self.climber.observe(sample, self.mix.uses_most_cpu());
        self.shedder.observe(sample);
    }

    pub(super) fn verdict(&self) -> Verdict {
        Verdict {
            limit: self.mix.limit().min(self.climber.limit()),
            is_firm: self.mix.fills_the_cores() || self.climber.is_past_the_knee(),
            most_waiting: self.shedder.most_waiting(),
        }
    }
}

impl fmt::Display for Governor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "limit {} by CPU use, {} by throughput", self.mix.limit(), self.climber.limit())?;
        match self.shedder.most_waiting() {
            Some(most) => write!(f, "; overloaded, so at most {most} may wait"),
            None => Ok(()),
        }
    }
}

/// Samples added up.
#[derive(Clone, Copy, Default)]
struct Span {
    seconds: f64,
    thread_seconds: f64,
    offered: f64,
    completed: f64,
    most_running: usize,
}

impl Span {
    fn add(&mut self, sample: &Sample) {
        let seconds = sample.elapsed.as_secs_f64();
        self.seconds += seconds;
        self.thread_seconds += seconds * sample.running() as f64;
        self.offered += sample.offered as f64;
        self.completed += sample.completed as f64;
        self.most_running = self.most_running.max(sample.running());
    }

    /// Completions a second.
    fn rate(&self) -> f64 {
        self.completed / self.seconds
    }

    fn mean_running(&self) -> f64 {
        self.thread_seconds / self.seconds
    }

    /// By Little's law, which counts the tasks that have not ended too.
    fn seconds_per_task(&self) -> f64 {
        self.thread_seconds / self.completed
    }
}

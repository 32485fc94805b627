//! The controller of the `adaptive` kind: samples in, limits out.
//!
//! It reads no clock, thread or pool, and uses nothing outside this folder, so the same samples
//! always give the same limits. The README beside this file gives the reasoning.
//!
//! A burst, or a set of clients that each await their reply, makes a queue that is long but stops
//! growing. Only an overload makes one that goes on growing.

use std::{fmt, mem};

use cpu_estimator::CpuEstimator;
use hill_climbing::HillClimbing;

use self::sample::Totals;

mod cpu_estimator;
mod hill_climbing;
mod sample;

pub(super) use sample::{AgeGroup, OLD, PROBED_THREADS, Sample};

/// What the pool is to keep to until the next sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limit {
    /// How many tasks may run at once. Never 0.
    pub(super) max_running: usize,
    /// More threads were seen not to help, so the limit holds even if the queue is full.
    pub(super) is_firm: bool,
    /// Set in an overload: how many tasks may wait. The rest are refused.
    pub(super) max_queued: Option<usize>,
}

pub(super) struct Governor {
    cpu: CpuEstimator,
    hill_climbing: HillClimbing,
    shedder: Shedder,
}

impl Governor {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            cpu: CpuEstimator::new(cores),
            hill_climbing: HillClimbing::new(cores),
            shedder: Shedder::default(),
        }
    }

    pub(super) fn observe(&mut self, sample: &Sample) {
        self.cpu.observe(sample);
        self.hill_climbing.observe(sample, self.cpu.uses_most_cpu());
        self.shedder.observe(sample);
    }

    pub(super) fn limit(&self) -> Limit {
        Limit {
            max_running: self.cpu.limit().min(self.hill_climbing.limit()),
            is_firm: self.cpu.fills_the_cores() || self.hill_climbing.is_past_the_knee(),
            max_queued: self.shedder.max_queued(),
        }
    }
}

impl fmt::Display for Governor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "limit {} by CPU use, {} by throughput",
            self.cpu.limit(),
            self.hill_climbing.limit()
        )?;
        match self.shedder.max_queued() {
            Some(most) => write!(f, "; overloaded, so at most {most} may wait"),
            None => Ok(()),
        }
    }
}

/// The least that a window lasts.
const WINDOW_SECONDS: f64 = 0.1;
const WINDOW_COMPLETIONS: f64 = 8.0;
/// The queue grows in a window if this many tasks are offered for each that completes.
const GROWING: f64 = 1.15;
/// An overload is growth for so many windows in a row, to a queue of so many seconds of work.
const WINDOWS_TO_BEGIN: u32 = 5;
const SECONDS_TO_BEGIN: f64 = 0.6;
/// Up to so many tasks may be clients that are still connecting, and get more windows to do so.
const ORDINARY_CLIENTS: usize = 1024;
const WINDOWS_TO_CONNECT: u32 = 20;
/// The seconds of work that may wait during an overload.
const SECONDS_ALLOWED: f64 = 0.1;
/// Clients that retry at once make an overload of any shedding, so it is lifted now and then to
/// see whether the queue grows for longer than it takes them all to get in.
const WINDOWS_BETWEEN_TESTS: u32 = 20;
const WINDOWS_TO_RESUME: u32 = 2;

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Calm,
    Growing(u32),
    Shedding {
        windows: u32,
        max_queued: usize,
    },
    Testing(u32),
}

#[derive(Default)]
pub(super) struct Shedder {
    phase: Phase,
    window: Totals,
}

impl Shedder {
    pub(super) fn max_queued(&self) -> Option<usize> {
        match self.phase {
            Phase::Shedding { max_queued, .. } => Some(max_queued),
            _ => None,
        }
    }

    pub(super) fn observe(&mut self, sample: &Sample) {
        if sample.waiting == 0 {
            *self = Self::default();
            return;
        }
        self.window.add(sample);
        if self.window.seconds < WINDOW_SECONDS || self.window.completed < WINDOW_COMPLETIONS {
            return;
        }
        let window = mem::take(&mut self.window);
        // In tasks, and never less than some turns of the threads: slow tasks may wait longer.
        let work = |seconds: f64, turns: f64| {
            (seconds * window.rate()).max(turns * sample.running() as f64).ceil() as usize
        };
        let is_deep = sample.waiting >= work(SECONDS_TO_BEGIN, 2.0);
        let is_ordinary = sample.waiting + sample.running() <= ORDINARY_CLIENTS;
        let to_begin = if is_ordinary { WINDOWS_TO_CONNECT } else { WINDOWS_TO_BEGIN };
        let shedding =
            |windows| Phase::Shedding { windows, max_queued: work(SECONDS_ALLOWED, 0.5) };
        self.phase = match self.phase {
            _ if window.offered < GROWING * window.completed => Phase::Calm,
            Phase::Calm => Phase::Growing(1),
            Phase::Growing(windows) if windows + 1 >= to_begin && is_deep => shedding(0),
            Phase::Growing(windows) => Phase::Growing(windows + 1),
            Phase::Shedding { windows: WINDOWS_BETWEEN_TESTS, .. } => Phase::Testing(0),
            Phase::Shedding { windows, .. } => shedding(windows + 1),
            Phase::Testing(windows) if windows + 1 >= WINDOWS_TO_RESUME => shedding(0),
            Phase::Testing(windows) => Phase::Testing(windows + 1),
        };
    }
}

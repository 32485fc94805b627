//! The controller of the `adaptive` kind: samples in, limits out.
//!
//! It reads no clock, thread or pool, and uses nothing outside this folder, so the same samples
//! always give the same limits. The README beside this file gives the reasoning.

mod cpu_estimator;
mod hill_climbing;
mod sample;
mod shedder;

use std::fmt;

use cpu_estimator::CpuEstimator;
use hill_climbing::HillClimbing;
pub(super) use sample::{AgeGroup, OLD, PROBED_THREADS, Sample};
use shedder::Shedder;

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

//! How many threads it takes to fill the cores, from the mix of computing and blocking.
//!
//! Time spent waiting for a CPU counts as neither, so the answer does not depend on the present
//! number of threads, nor on what else the machine runs.

use std::time::Duration;

use super::sample::{OLD, PROBED_THREADS, Sample};

/// The limit before anything is known, on a small machine.
const LEAST_AT_REST: usize = 8;
/// The time constant of the averages, in seconds.
const MEMORY: f64 = 0.08;
/// Blocking comes in clumps, so the mean alone would leave cores idle.
const HEADROOM: f64 = 1.25;
const MOST_CPU: f64 = 0.7;
/// The CPU seconds that tasks must have used before the limit is lowered.
const EVIDENCE: f64 = 0.01;
/// After seeing this many threads blocked in a row, and the cores idle, the averages start anew.
const CONVINCING: usize = 4 * PROBED_THREADS;
/// With one computing task for each core, how long they may keep every other task waiting.
const MAX_DELAY: Duration = Duration::from_millis(10);
/// The cores are oversubscribed with more than so many computing tasks for each. For `RECOVERY_SECONDS` seconds
/// after that, a task may be old only for want of a CPU.
const OVERSUBSCRIBED: f64 = 4.0;
const RECOVERY_SECONDS: f64 = 1.0;
/// For this many seconds after tasks were seen to compete for the cores, the limit takes
/// `SLOW_DOUBLING_SECONDS` seconds to double instead of one sample. Just after a rise, tasks that block
/// are over-represented, and chasing them would fill the pool with tasks that compute.
const SLOW_GROWTH_SECONDS: f64 = 0.02;
const SLOW_DOUBLING_SECONDS: f64 = 0.07;

pub(super) struct CpuEstimator {
    cores: usize,
    limit: usize,
    /// Moving averages over young tasks.
    blocked: f64,
    cpu: f64,
    cpu_seconds: f64,
    seen_blocked: usize,
    seconds_since_oversubscribed: f64,
    seconds_since_competing: f64,
    fills_the_cores: bool,
}

impl CpuEstimator {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            cores,
            limit: LEAST_AT_REST.max(2 * cores),
            blocked: 0.0,
            cpu: 0.0,
            cpu_seconds: 0.0,
            seen_blocked: 0,
            seconds_since_oversubscribed: RECOVERY_SECONDS,
            seconds_since_competing: SLOW_GROWTH_SECONDS,
            fills_the_cores: false,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn fills_the_cores(&self) -> bool {
        self.fills_the_cores
    }

    /// Whether young tasks have of late used most of the cores' time.
    pub(super) fn uses_most_cpu(&self) -> bool {
        self.cpu >= MOST_CPU * self.cores as f64
    }

    pub(super) fn observe(&mut self, sample: &Sample) {
        let (cores, seconds) = (self.cores as f64, sample.elapsed.as_secs_f64());
        let blocked = sample.young.blocked + sample.old.blocked;
        let computing_per_core = (sample.running() as f64 - blocked) / cores;
        let since = |is_now, before: f64| if is_now { 0.0 } else { before + seconds };
        self.seconds_since_oversubscribed =
            since(computing_per_core > OVERSUBSCRIBED, self.seconds_since_oversubscribed);
        let is_recovering = self.seconds_since_oversubscribed < RECOVERY_SECONDS;
        let cpu = sample.young.cpu + if is_recovering { sample.old.cpu } else { 0.0 };
        let is_competing = computing_per_core > 1.0 && cpu > cores / 2.0;
        self.seconds_since_competing = since(is_competing, self.seconds_since_competing);
        self.average(sample, cpu);

        // A few long tasks are soon passed, but a stream of them adds few threads.
        let max_delay = MAX_DELAY.mul_f64(computing_per_core.max(1.0).powi(2));
        let long_tasks = sample.ages.iter().filter(|age| **age >= max_delay).count();
        let wanted = self.enough_for_the_cores(sample).max(long_tasks + 1);
        let grows_slowly = self.seconds_since_competing < SLOW_GROWTH_SECONDS;
        let growth = if grows_slowly { (seconds / SLOW_DOUBLING_SECONDS).exp2() } else { 2.0 };
        let most = self.limit.max((growth * sample.running() as f64) as usize + 1);
        let has_evidence = self.cpu_seconds >= EVIDENCE;
        self.fills_the_cores = has_evidence && (wanted <= most || grows_slowly);
        self.limit = wanted.clamp(if has_evidence { 1 } else { self.limit }, most);
    }

    fn average(&mut self, sample: &Sample, cpu: f64) {
        let young = sample.ages.iter().filter(|age| **age < OLD).count();
        let is_all_blocked =
            young > 0 && sample.young.blocked >= young as f64 && cpu < self.cores as f64 / 4.0;
        self.seen_blocked = if is_all_blocked { self.seen_blocked + PROBED_THREADS } else { 0 };
        if is_all_blocked && self.seen_blocked >= young.min(CONVINCING) {
            (self.blocked, self.cpu) = (0.0, 0.0);
        }
        let seconds = sample.elapsed.as_secs_f64();
        let weight = 1.0 - (-seconds / MEMORY).exp();
        self.blocked += weight * (sample.young.blocked - self.blocked);
        self.cpu += weight * (cpu - self.cpu);
        self.cpu_seconds += cpu * seconds;
    }

    /// A thread for each core, and as many as would be blocked if the cores were full.
    fn enough_for_the_cores(&self, sample: &Sample) -> usize {
        let cores = self.cores as f64;
        let expected = HEADROOM * cores * self.blocked / self.cpu.max(1e-6);
        let blocked = (expected + expected.sqrt()).max(sample.young.blocked);
        (cores + blocked + sample.old.blocked).round() as usize
    }
}

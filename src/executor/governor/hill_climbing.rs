//! How many threads add throughput, found by experiment.
//!
//! Threads that queue for a few database connections look like any blocked threads. The sign is
//! that tasks take longer while throughput stays level, and the proof is that a cut costs nothing.

use std::mem;

use super::sample::{Sample, Totals};

/// On a small machine, no cut goes below so few threads. Three times as many are never suspect,
/// and four times as many need no proof.
const FEW: usize = 16;
/// Tasks that take this many times longer than they did may be queueing for something.
const SUSPECT: f64 = 1.7;
/// Rates within this factor of each other are level.
const LEVEL: f64 = 1.25;
/// A cut keeps this share of the threads, and stands if it keeps `KEPT` of the throughput.
const CUT: f64 = 0.6;
const KEPT: f64 = 0.87;
/// Added to the fewest threads that kept the throughput.
const MARGIN: f64 = 1.3;
/// A probe multiplies the threads by this, and pays if it multiplies the throughput by `GAINED`.
const PROBE: f64 = 1.5;
const GAINED: f64 = 1.12;
const ROUNDS_BETWEEN_PROBES: u32 = 6;
/// Below this many completions a second, measuring would keep tasks waiting for too long.
const MEASURABLE_RATE: f64 = 100.0;
const SLOW_ROUND_SECONDS: f64 = 0.25;

/// The least that a round lasts. It also sees each thread complete two tasks.
struct Length {
    seconds: f64,
    completions: f64,
}

const QUICK: Length = Length { seconds: 0.02, completions: 64.0 };
const CAREFUL: Length = Length { seconds: 0.06, completions: 150.0 };

#[derive(Clone, Copy)]
enum Phase {
    /// The limit is twice what the last round used.
    Climbing {
        last_rate: Option<f64>,
    },
    /// `safe` is the lowest limit so far that kept `rate`.
    Cutting {
        rate: f64,
        safe: Option<usize>,
        has_drained: bool,
    },
    Holding {
        rate: f64,
        rounds: u32,
    },
    Probing {
        rate: f64,
        held: usize,
    },
}

pub(super) struct HillClimbing {
    few: usize,
    limit: usize,
    phase: Phase,
    round: Totals,
    /// The seconds that a task takes when it queues for nothing, as far as is known.
    uncontended: Option<f64>,
    /// Seconds since a task last completed, and the longest such pause of late.
    pause: f64,
    usual_pause: f64,
    /// Cuts in a row that only cost throughput, and the seconds until the next may be tried.
    failed_cuts: u32,
    back_off: f64,
}

impl HillClimbing {
    pub(super) fn new(cores: usize) -> Self {
        let few = FEW.max(2 * cores);
        Self {
            few,
            limit: 4 * few,
            phase: Phase::Climbing { last_rate: None },
            round: Totals::default(),
            uncontended: None,
            pause: 0.0,
            usual_pause: 0.0,
            failed_cuts: 0,
            back_off: 0.0,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn is_past_the_knee(&self) -> bool {
        !matches!(self.phase, Phase::Climbing { .. })
    }

    /// No cut is begun while `is_cpu_bound`, which already explains a level throughput.
    pub(super) fn observe(&mut self, sample: &Sample, is_cpu_bound: bool) {
        self.track_pauses(sample);
        self.round.add(sample);
        match self.phase {
            Phase::Climbing { last_rate } => {
                self.climb(sample, last_rate.filter(|_| !is_cpu_bound))
            }
            Phase::Cutting { rate, safe, .. } if self.has_slumped(rate) => {
                self.undo_cut(rate, safe);
            }
            Phase::Cutting { rate, safe, has_drained: false } => {
                if sample.running() <= self.limit {
                    self.enter(Phase::Cutting { rate, safe, has_drained: true }, self.limit);
                }
            }
            Phase::Holding { rate, .. } | Phase::Probing { rate, .. } if self.has_slumped(rate) => {
                self.climb_from(self.limit, None);
            }
            Phase::Holding { rate, .. } if self.has_surged(rate) => {
                self.climb_from(self.limit, None);
            }
            _ if !self.has_lasted(&CAREFUL) => {}
            Phase::Cutting { rate, safe, .. } => self.judge_cut(rate, safe),
            Phase::Holding { rate, rounds } => self.hold(rate, rounds),
            Phase::Probing { rate, held } if self.round.rate() < GAINED * rate => {
                self.enter(Phase::Holding { rate, rounds: 0 }, held);
            }
            Phase::Probing { .. } => self.climb_from(self.limit, Some(self.round.rate())),
        }
    }

    fn track_pauses(&mut self, sample: &Sample) {
        let seconds = sample.elapsed.as_secs_f64();
        self.back_off -= seconds;
        self.pause += seconds;
        if sample.completed > 0 {
            // The first task to complete found everything free.
            self.uncontended.get_or_insert(self.pause);
            self.usual_pause = mem::take(&mut self.pause).max(0.9 * self.usual_pause);
        } else if sample.running() == 0 {
            self.pause = 0.0;
        }
    }

    fn climb(&mut self, sample: &Sample, last_rate: Option<f64>) {
        let round = self.round;
        // With nothing completing there is nothing to judge by, and tasks may await each other.
        if self.pause > 2.0 * self.usual_pause {
            self.limit = self.limit.max(2 * sample.running());
        }
        if round.seconds >= SLOW_ROUND_SECONDS && round.rate() < MEASURABLE_RATE {
            return self.climb_from(round.most_running, None);
        }
        if !self.has_lasted(&QUICK) {
            return;
        }
        let (rate, taken) = (round.rate(), round.seconds_per_task());
        let uncontended = *self.uncontended.insert(self.uncontended.unwrap_or(taken).min(taken));
        let is_suspect = taken > SUSPECT * uncontended
            && last_rate.is_some_and(|last| is_level(last, rate))
            && round.mean_running() > 3.0 * self.few as f64;
        if is_suspect && self.back_off <= 0.0 {
            self.cut(round.mean_running(), rate, None);
        } else {
            self.climb_from(round.most_running, Some(rate));
        }
    }

    fn climb_from(&mut self, threads: usize, last_rate: Option<f64>) {
        self.enter(Phase::Climbing { last_rate }, (2 * threads).max(4 * self.few));
    }

    fn cut(&mut self, threads: f64, rate: f64, safe: Option<usize>) {
        let limit = self.few.max((CUT * threads) as usize);
        self.enter(Phase::Cutting { rate, safe, has_drained: false }, limit);
    }

    fn judge_cut(&mut self, rate: f64, safe: Option<usize>) {
        if self.round.rate() < KEPT * rate {
            return self.undo_cut(rate, safe);
        }
        self.failed_cuts = 0;
        // Only ever raised, or a run of small losses would add up to a large one.
        let rate = rate.max(rate.midpoint(self.round.rate()));
        if self.limit > self.few {
            self.cut(self.limit as f64, rate, Some(self.limit));
        } else {
            self.enter(Phase::Holding { rate, rounds: 0 }, self.limit);
        }
    }

    fn undo_cut(&mut self, rate: f64, safe: Option<usize>) {
        if let Some(safe) = safe {
            return self.enter(Phase::Holding { rate, rounds: 0 }, (MARGIN * safe as f64) as usize);
        }
        let before = self.limit as f64 / CUT;
        self.failed_cuts += 1;
        // Once may be chance. Twice, and the work itself has become slower.
        if self.failed_cuts > 1 {
            self.uncontended = Some(before / rate);
            self.back_off = 0.25 * f64::from(1 << self.failed_cuts.min(7));
        }
        self.climb_from(before as usize, None);
    }

    fn hold(&mut self, rate: f64, rounds: u32) {
        let latest = self.round.rate();
        if !is_level(rate, latest) {
            return self.climb_from(self.limit, Some(latest));
        }
        let rate = rate + (latest - rate) / 4.0;
        if rounds < ROUNDS_BETWEEN_PROBES {
            self.enter(Phase::Holding { rate, rounds: rounds + 1 }, self.limit);
        } else {
            let held = self.limit;
            self.enter(Phase::Probing { rate, held }, (PROBE * held as f64) as usize);
        }
    }

    fn enter(&mut self, phase: Phase, limit: usize) {
        (self.phase, self.limit, self.round) = (phase, limit, Totals::default());
    }

    fn has_lasted(&self, length: &Length) -> bool {
        let completions = length.completions.max(2.0 * self.round.mean_running());
        self.round.seconds >= length.seconds && self.round.completed >= completions
    }

    /// Whether the work has changed to something much quicker, which may want more threads.
    fn has_surged(&self, rate: f64) -> bool {
        self.has_lasted(&QUICK) && self.round.rate() > 2.0 * rate
    }

    /// Whether throughput is so far below `rate` that the round need not be seen out.
    fn has_slumped(&self, rate: f64) -> bool {
        let expected = rate * self.round.seconds;
        let has_halved = expected >= QUICK.completions && self.round.completed < expected / 2.0;
        self.round.seconds >= QUICK.seconds && (has_halved || self.pause > 4.0 * self.usual_pause)
    }
}

fn is_level(one: f64, other: f64) -> bool {
    one.max(other) < LEVEL * one.min(other)
}

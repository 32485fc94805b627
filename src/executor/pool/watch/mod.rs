//! The keeper's watch over an `adaptive` pool: when to sample it, and what a sample holds.
//!
//! A watch begins when a task has to wait, and ends when the pool has been quiet for a while.
//! Workers do nothing for it: a sample is made of counts that the pool keeps anyway, and of what
//! the kernel knows about a few threads.

mod panel;

use std::time::{Duration, Instant};
use std::{mem, thread};

use panel::{Member, Panel};

use super::state::{Refused, State};
use super::{Pool, Wake};
use crate::executor::Rejection;
use crate::executor::governor::{Governor, Group, OLD, Sample, Verdict};
use crate::sys::sync::MutexGuard;

/// The time between samples while the limit is rising under a queue. Otherwise it doubles, up to
/// `PRESSED_INTERVAL` if any task had to wait and `EASY_INTERVAL` if none did.
const URGENT_INTERVAL: Duration = Duration::from_millis(1);
const PRESSED_INTERVAL: Duration = Duration::from_millis(4);
const EASY_INTERVAL: Duration = Duration::from_millis(32);
/// A pool that has been quiet for this long is no longer watched, and starts afresh.
const QUIET: Duration = Duration::from_millis(250);
/// A task that has waited for this long is behind a saturated pool, not just a narrow one.
const STANDING: Duration = Duration::from_millis(100);

/// The verdict on a pool of any other kind.
pub(super) const UNLIMITED: Verdict =
    Verdict { limit: usize::MAX, is_firm: true, most_waiting: None };

pub(super) struct Watch {
    cores: usize,
    pub(super) governor: Governor,
    /// When the next sample is due. `None` between watches.
    due: Option<Instant>,
    interval: Duration,
    /// A task had to wait since the last sample.
    is_pressed: bool,
    pub(super) is_standing: bool,
    last_busy: Instant,
    last: Counts,
    /// The old and the young tasks of the last sample.
    panels: [Panel; 2],
    turn: usize,
}

#[derive(Clone, Copy)]
struct Counts {
    at: Instant,
    offered: u64,
    completed: u64,
}

impl Watch {
    pub(super) fn new(now: Instant) -> Self {
        Self::at_rest(thread::available_parallelism().map_or(1, usize::from), now)
    }

    fn at_rest(cores: usize, now: Instant) -> Self {
        Self {
            cores,
            governor: Governor::new(cores),
            due: None,
            interval: URGENT_INTERVAL,
            is_pressed: false,
            is_standing: false,
            last_busy: now,
            last: Counts { at: now, offered: 0, completed: 0 },
            panels: Default::default(),
            turn: 0,
        }
    }
}

impl Pool {
    /// Takes a sample, and puts the verdict in force. Unlocks meanwhile.
    pub(super) fn sample<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let now = state.now;
        let Some(watch) = &mut state.watch else { return state };
        watch.turn += 1;
        let (turn, last_panels, last) = (watch.turn, mem::take(&mut watch.panels), watch.last);
        let (counts, waiting) = (state.counts(), state.waiting());
        let running: Vec<_> = (state.roster.seats())
            .filter_map(|(seat, worker)| {
                Some(Member { seat, since: worker.running_since()?, gauge: worker.gauge })
            })
            .collect();
        self.unlock(state, Wake::Nobody);

        let ages = running.iter().map(|member| now - member.since).collect();
        let (old, young): (Vec<_>, _) = running.iter().partition(|task| now - task.since >= OLD);
        let elapsed = (now - last.at).max(URGENT_INTERVAL);
        let cpu = last_panels.map(|panel| panel.cpu_used() / elapsed.as_secs_f64());
        let panels = [old, young].map(|group| Panel::read(&group, turn));

        let mut state = self.lock_now();
        let [old, young] =
            [0, 1].map(|age| Group { blocked: panels[age].blocked(&state.roster), cpu: cpu[age] });
        let sample = Sample {
            elapsed,
            offered: counts.offered - last.offered,
            completed: counts.completed - last.completed,
            waiting,
            ages,
            young,
            old,
        };
        state.judge(&sample, counts, panels);
        state
    }
}

impl State {
    pub(super) fn next_sample(&self) -> Option<Instant> {
        self.watch.as_ref()?.due
    }

    /// Notes that a task has to wait. Only the first since a sample does more than read a flag.
    pub(super) fn press(&mut self) {
        if self.watch.as_ref().is_some_and(|watch| !watch.is_pressed) {
            self.hasten_sample();
        }
    }

    #[cold]
    fn hasten_sample(&mut self) {
        let counts = self.counts();
        let Some(watch) = &mut self.watch else { return };
        watch.is_pressed = true;
        if watch.due.is_none() {
            watch.last = counts;
        }
        if watch.due.is_none() || watch.interval > PRESSED_INTERVAL {
            let soon = self.now + URGENT_INTERVAL;
            watch.due = Some(watch.due.map_or(soon, |due| due.min(soon)));
            watch.interval = URGENT_INTERVAL;
            self.call_keeper = true;
        }
    }

    fn counts(&self) -> Counts {
        let totals = &self.totals;
        let ended = totals.completed + totals.rejected + totals.expired + totals.cancelled;
        let offered = ended + self.submitted() as u64;
        Counts { at: self.now, offered, completed: totals.completed }
    }

    fn judge(&mut self, sample: &Sample, counts: Counts, panels: [Panel; 2]) {
        let (now, submitted, waiting) = (self.now, self.submitted(), self.waiting());
        let oldest = self.backlog.oldest_of_last(waiting);
        let Some(watch) = &mut self.watch else { return };
        watch.governor.observe(sample);
        (watch.last, watch.panels) = (counts, panels);
        watch.is_standing = oldest.is_some_and(|(_, admitted)| now - admitted >= STANDING);

        let limit = watch.governor.verdict().limit;
        let was_pressed = mem::take(&mut watch.is_pressed) || waiting > 0 || submitted > limit;
        let is_rising = waiting > 0 && limit > self.verdict.limit;
        watch.interval = match (is_rising, was_pressed) {
            (true, _) => URGENT_INTERVAL,
            (_, true) => (2 * watch.interval).min(PRESSED_INTERVAL),
            (_, false) => (2 * watch.interval).min(EASY_INTERVAL),
        };
        watch.due = Some(now + watch.interval);
        if was_pressed || submitted > Governor::new(watch.cores).verdict().limit {
            watch.last_busy = now;
        } else if now - watch.last_busy >= QUIET {
            *watch = Watch::at_rest(watch.cores, now);
        }
        self.adopt_verdict();
    }

    /// Forgets what was learned under other settings.
    pub(super) fn restart_watch(&mut self) {
        if let Some(watch) = &mut self.watch {
            watch.governor = Governor::new(watch.cores);
        }
        self.adopt_verdict();
    }

    fn adopt_verdict(&mut self) {
        let Some(watch) = &self.watch else { return };
        let verdict = watch.governor.verdict();
        self.verdict = Verdict {
            limit: verdict.limit.max(self.settings.min_threads),
            // Direct hand-off holds no task back.
            is_firm: verdict.is_firm && self.settings.queue.capacity() > 0,
            ..verdict
        };
    }

    /// Takes out the tasks that have waited longest, while more wait than an overload allows.
    pub(super) fn shed(&mut self) -> Vec<Refused> {
        let mut shed = Vec::new();
        while self.verdict.most_waiting.is_some_and(|most| self.waiting() > most) {
            let oldest = self.backlog.oldest_of_last(self.waiting());
            let Some(job) = oldest.and_then(|(id, _)| self.backlog.remove(id)) else { break };
            shed.push(self.refuse(job, Rejection::Overloaded));
        }
        shed
    }
}

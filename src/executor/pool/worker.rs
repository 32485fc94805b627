//! A worker thread's loop.
//!
//! It takes the lock once for each task: to count the last one out, and in the same turn to take
//! the next, park or leave. It parks or retires only in a turn that found no task that it may start.

use std::sync::Arc;
use std::time::Duration;

use super::backlog::Job;
use super::roster::{Activity, Seat};
use super::state::State;
use super::{Pool, Wake};
use crate::executor::Outcome;
use crate::executor::task::{self, contain};
use crate::sys::Gauge;
use crate::sys::pace::{self, LateWakeUp};
use crate::sys::sync::{FEW_TASKS, Signal};

enum Step {
    Run(Job),
    Park(Duration),
    Leave,
}

impl Pool {
    pub(super) fn work(&self, name: Arc<str>) {
        pace::run_in_batches();
        let (signal, gauge) = (Signal::for_this_thread(), Gauge::for_this_thread());
        let mut state = self.lock_now();
        let seat = state.roster.join(name, signal.clone(), gauge);
        let mut ended: Option<(Job, Outcome)> = None;
        let (mut timed_out, mut run_in_a_row) = (false, 0);
        loop {
            if let Some((job, outcome)) = &ended {
                state.end_task(job.lane, *outcome);
            }
            let lateness = state.lateness(seat);
            let step = state.next_step(seat, timed_out);
            let is_quiet = (1..=FEW_TASKS).contains(&run_in_a_row) && state.submitted() == 0;
            let is_hurried = pace::are_cores_held(state.now);
            state.are_cores_held = is_hurried;
            // The next worker is woken first, since this one's task may block.
            self.unlock(state, Wake::Worker);
            if let Some((job, outcome)) = ended.take() {
                task::finish(job.task, outcome);
            }
            timed_out = match step {
                Step::Run(job) => {
                    if is_hurried {
                        pace::give_way()
                    } else {
                        pace::run_in_batches()
                    }
                    let late = lateness.map(LateWakeUp::begin);
                    let returned = contain(|| job.task.run());
                    late.into_iter().for_each(LateWakeUp::end);
                    ended =
                        Some((job, returned.map_or(Outcome::Panicked, |()| Outcome::Completed)));
                    run_in_a_row = run_in_a_row.saturating_add(1);
                    // The change may cost this thread its core, which does least harm before it
                    // is on the stack of parked ones.
                    if is_hurried && run_in_a_row <= FEW_TASKS {
                        pace::wake_promptly();
                    }
                    false
                }
                Step::Park(timeout) => {
                    run_in_a_row = 0;
                    if is_hurried {
                        pace::wake_promptly();
                    } else if is_quiet {
                        signal.linger();
                    }
                    !signal.wait(timeout)
                }
                Step::Leave => break,
            };
            state = self.lock_now();
        }
        // Only now, so that a shutdown also waits for the last task's `finish`.
        let mut state = self.lock();
        state.roster.leave(seat);
        state.call_keeper |= state.closed && state.roster.is_empty();
        self.unlock(state, Wake::Nobody);
    }
}

impl State {
    /// How long this worker took to come, if it was woken and then kept from a core.
    fn lateness(&self, seat: Seat) -> Option<Duration> {
        let Activity::Woken(then) = self.roster.worker(seat).activity else { return None };
        let (now, waited) = (self.moment(), self.now - then.time);
        LateWakeUp::is_one(waited, now.turnover - then.turnover).then_some(waited)
    }

    fn next_step(&mut self, seat: Seat, timed_out: bool) -> Step {
        if self.threads > self.settings.max_threads {
            return self.retire(seat);
        }
        if let Some(job) = self.start_task() {
            let (task, since) = (job.task.clone(), self.now);
            self.roster.set(seat, Activity::Running { task, since });
            return Step::Run(job);
        }
        // One that was picked just as its wait ran out has not been idle.
        let idled = timed_out && self.roster.is_parked(seat);
        if self.closed || (idled && self.ask(|policy, load| policy.may_retire(load))) {
            return self.retire(seat);
        }
        self.roster.set(seat, Activity::Parked);
        Step::Park(self.settings.idle_timeout)
    }

    #[cold]
    fn retire(&mut self, seat: Seat) -> Step {
        self.roster.set(seat, Activity::Between);
        self.remove_thread();
        Step::Leave
    }
}

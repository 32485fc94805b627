//! The core that every kind shares: one lock around the backlog, the threads and the counts.
//!
//! Decisions are made under the lock, and everything that can be slow happens after it: waking a
//! thread, starting one, and any call into a task. `../README.md` gives the protocol.

mod alerts;
mod backlog;
mod keeper;
mod roster;
mod shutdown;
mod state;
mod view;
mod watch;
mod worker;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{io, mem};

pub(super) use alerts::Alert;
use state::State;

use super::{Rejection, Settings, Task, Ticket};
use crate::sys::sync::{self, Condvar, Mutex, MutexGuard, Signal};

pub(super) type ThreadFactory =
    Box<dyn Fn(String, Box<dyn FnOnce() + Send>) -> io::Result<()> + Send>;

/// Whom to wake for the backlog on leaving the lock.
#[derive(Clone, Copy)]
pub(super) enum Wake {
    Nobody,
    /// The workers that parked last, unless enough are on their way.
    Worker,
}

pub(super) struct Pool {
    name: String,
    /// Tells this pool's tickets from another's.
    id: u64,
    state: Mutex<State>,
    /// The keeper sleeps here.
    chores: Condvar,
    /// The reporter sleeps here.
    alerts: Condvar,
    /// Callers of `shutdown` sleep here.
    stopped: Condvar,
}

impl Pool {
    pub(super) fn new(name: &str, settings: Settings, report_interval: Duration) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            name: name.to_owned(),
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            state: Mutex::new(State::new(settings, report_interval, sync::now())),
            chores: Condvar::new(),
            alerts: Condvar::new(),
            stopped: Condvar::new(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn submit(&self, task: Arc<dyn Task>, wake: Wake) -> Result<Ticket, Rejection> {
        let mut state = self.lock_now();
        let ticket = match state.admit() {
            Ok(lane) => {
                let (job, waiting) = state.enqueue(task, lane);
                Ok(Ticket { pool: self.id, job, waiting })
            }
            Err(rejection) => Err(rejection),
        };
        self.unlock(state, wake);
        ticket
    }

    pub(super) fn try_submit(&self, task: Arc<dyn Task>) -> bool {
        let mut state = self.lock_now();
        let granted = state.claim_reserved();
        if granted {
            state.enqueue(task, backlog::Lane::Reserved);
        }
        self.unlock(state, Wake::Worker);
        granted
    }

    pub(super) fn wake(&self) {
        self.unlock(self.lock_now(), Wake::Worker);
    }

    pub(super) fn cancel(&self, ticket: &Ticket) -> bool {
        if ticket.pool != self.id {
            return false;
        }
        // Bound to a name, so that the task is dropped after the guard.
        let task = self.lock().cancel(ticket.job);
        task.is_some()
    }

    pub(super) fn resize(&self, settings: Settings) {
        let mut state = self.lock_now();
        if state.settings != settings {
            state.resize(settings);
            self.unlock_and_wake_all(state);
        }
    }

    /// Only a policy could panic under the lock, and stopping every task would not mend that.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks, and moves the pool's time on. The clock is read first, to keep the lock short.
    fn lock_now(&self) -> MutexGuard<'_, State> {
        let now = sync::now();
        let mut state = self.lock();
        state.advance(now);
        state
    }

    /// Unlocks, then wakes whoever was given something to do.
    fn unlock(&self, mut state: MutexGuard<'_, State>, wake: Wake) {
        let wanted = match wake {
            Wake::Worker => state.wake_ups_wanted(),
            Wake::Nobody => 0,
        };
        let now = state.moment();
        let workers = [(); 2].map(|()| state.roster.wake_one(wanted, now));
        let call_keeper = mem::take(&mut state.call_keeper);
        let call_reporter = mem::take(&mut state.alerts.call_reporter);
        drop(state);
        workers.iter().flatten().for_each(Signal::raise);
        if call_keeper {
            self.chores.notify_one();
        }
        if call_reporter {
            self.alerts.notify_one();
        }
    }

    /// Unlocks, then makes the keeper and every parked worker look at the pool afresh.
    fn unlock_and_wake_all(&self, mut state: MutexGuard<'_, State>) {
        let now = state.moment();
        let workers = state.roster.wake_all(now);
        state.call_keeper = true;
        self.unlock(state, Wake::Nobody);
        workers.iter().for_each(Signal::raise);
    }
}

//! The workers that have started: what each is doing, and which to wake next.
//!
//! A worker is on the `parked` stack exactly when it is `Parked`, and `woken` counts those that
//! are `Woken`. The waker makes that change, so nobody is woken twice.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use crate::executor::Task;
use crate::sys::Gauge;
use crate::sys::sync::Signal;

/// A worker's place in the roster, for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Seat(usize);

/// A time, and how many tasks had come and gone by then.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) time: Instant,
    pub(super) turnover: u64,
}

pub(super) enum Activity {
    /// Holding the lock, or leaving the pool.
    Between,
    Parked,
    /// Taken off the stack, and on its way to the lock.
    Woken(Moment),
    Running {
        task: Arc<dyn Task>,
        since: Instant,
    },
}

pub(super) struct Worker {
    pub(super) name: Arc<str>,
    pub(super) activity: Activity,
    pub(super) gauge: Gauge,
    signal: Signal,
}

impl Worker {
    pub(super) fn running_since(&self) -> Option<Instant> {
        match self.activity {
            Activity::Running { since, .. } => Some(since),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Roster {
    seats: Vec<Worker>,
    vacant: Vec<Seat>,
    /// The most recently parked is last, so that the cold ones are left to time out.
    parked: Vec<Seat>,
    woken: usize,
}

impl Roster {
    pub(super) fn join(&mut self, name: Arc<str>, signal: Signal, gauge: Gauge) -> Seat {
        let worker = Worker { name, activity: Activity::Between, gauge, signal };
        if let Some(seat) = self.vacant.pop() {
            self.seats[seat.0] = worker;
            return seat;
        }
        self.seats.push(worker);
        Seat(self.seats.len() - 1)
    }

    pub(super) fn leave(&mut self, seat: Seat) {
        self.vacant.push(seat);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.vacant.len() == self.seats.len()
    }

    /// Every seat. A vacant one is `Between`.
    pub(super) fn seats(&self) -> impl Iterator<Item = (Seat, &Worker)> {
        self.seats.iter().enumerate().map(|(index, worker)| (Seat(index), worker))
    }

    pub(super) fn worker(&self, seat: Seat) -> &Worker {
        &self.seats[seat.0]
    }

    pub(super) fn is_parked(&self, seat: Seat) -> bool {
        matches!(self.seats[seat.0].activity, Activity::Parked)
    }

    /// The one way in which a worker changes its own activity. The worker holds its last task
    /// too, so no destructor runs here.
    pub(super) fn set(&mut self, seat: Seat, activity: Activity) {
        let parks = matches!(activity, Activity::Parked);
        match mem::replace(&mut self.seats[seat.0].activity, activity) {
            // It keeps its place in the stack: timing out does not make a thread warm.
            Activity::Parked if parks => return,
            Activity::Parked => self.parked.retain(|parked| *parked != seat),
            Activity::Woken(_) => self.woken -= 1,
            Activity::Between | Activity::Running { .. } => {}
        }
        if parks {
            self.parked.push(seat);
        }
    }

    /// Picks the worker that parked last, unless `wanted` are already on their way.
    pub(super) fn wake_one(&mut self, wanted: usize, now: Moment) -> Option<Signal> {
        if self.woken >= wanted {
            return None;
        }
        self.wake_top(now)
    }

    pub(super) fn wake_all(&mut self, now: Moment) -> Vec<Signal> {
        std::iter::from_fn(|| self.wake_top(now)).collect()
    }

    fn wake_top(&mut self, now: Moment) -> Option<Signal> {
        let worker = &mut self.seats[self.parked.pop()?.0];
        worker.activity = Activity::Woken(now);
        self.woken += 1;
        Some(worker.signal.clone())
    }
}

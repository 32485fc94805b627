//! The workers that have started: what each is doing, and which to wake next.
//!
//! A worker is on the `parked` stack exactly when it is `Parked`, and `woken` counts those that
//! are `Woken`. The waker makes that change, so nobody is woken twice.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::executor::Task;
use crate::sys::ThreadProbe;
use crate::sys::sync::Signal;

/// A worker's index, for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct WorkerId(usize);

/// A thread's name, and the kernel's number for it.
type NameAndId = (Arc<str>, i32);

/// A time, and how many tasks had come and gone by then.
#[derive(Clone, Copy)]
pub(super) struct Timestamp {
    pub time: Instant,
    pub turnover: u64,
}

pub(super) enum Activity {
    /// Holding the lock, or leaving the pool.
    Between,
    Parked,
    /// Taken off the stack, and on its way to the lock.
    Woken(Timestamp),
    Running {
        task: Arc<dyn Task>,
        since: Instant,
    },
}

pub(super) struct Worker {
    pub name: Arc<str>,
    pub activity: Activity,
    pub probe: ThreadProbe,
    signal: Signal,
}

impl Worker {
    pub fn running_since(&self) -> Option<Instant> {
        match self.activity {
            Activity::Running { since, .. } => Some(since),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Workers {
    all: Vec<Worker>,
    vacant: Vec<WorkerId>,
    /// The most recently parked is last, so that the cold ones are left to time out.
    parked: Vec<WorkerId>,
    woken: usize,
}

impl Workers {
    pub fn add(&mut self, name: Arc<str>, signal: Signal, probe: ThreadProbe) -> WorkerId {
        let worker = Worker { name, activity: Activity::Between, probe, signal };
        if let Some(id) = self.vacant.pop() {
            self.all[id.0] = worker;
            return id;
        }
        self.all.push(worker);
        WorkerId(self.all.len() - 1)
    }

    pub fn remove(&mut self, id: WorkerId) {
        self.vacant.push(id);
    }

    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.all.len()
    }

    /// Includes vacant entries, which are `Between`.
    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.all.iter().enumerate().map(|(index, worker)| (WorkerId(index), worker))
    }

    pub fn get(&self, id: WorkerId) -> &Worker {
        &self.all[id.0]
    }

    /// The thread, task and starting time of each worker that is running one.
    pub fn running(&self) -> Vec<(NameAndId, Arc<dyn Task>, Instant)> {
        let running = self.all.iter().filter_map(|worker| match &worker.activity {
            Activity::Running { task, since } => {
                Some(((worker.name.clone(), worker.probe.id()), task.clone(), *since))
            }
            _ => None,
        });
        running.collect()
    }

    /// If it has been woken: how long ago, and how many tasks have come or gone since.
    pub fn wake_up_delay(&self, id: WorkerId, now: Timestamp) -> Option<(Duration, u64)> {
        let Activity::Woken(then) = self.all[id.0].activity else { return None };
        Some((now.time - then.time, now.turnover - then.turnover))
    }

    pub fn is_parked(&self, id: WorkerId) -> bool {
        matches!(self.all[id.0].activity, Activity::Parked)
    }

    /// The one way in which a worker changes its own activity. The worker holds its last task
    /// too, so no destructor runs here.
    pub fn set(&mut self, id: WorkerId, activity: Activity) {
        let parks = matches!(activity, Activity::Parked);
        match mem::replace(&mut self.all[id.0].activity, activity) {
            // It keeps its place in the stack: timing out does not make a thread warm.
            Activity::Parked if parks => return,
            Activity::Parked => self.parked.retain(|parked| *parked != id),
            Activity::Woken(_) => self.woken -= 1,
            Activity::Between | Activity::Running { .. } => {}
        }
        if parks {
            self.parked.push(id);
        }
    }

    /// Picks the worker that parked last, unless `wanted` are already on their way.
    pub fn wake_one(&mut self, wanted: usize, now: Timestamp) -> Option<Signal> {
        if self.woken >= wanted {
            return None;
        }
        self.wake_top(now)
    }

    pub fn wake_all(&mut self, now: Timestamp) -> Vec<Signal> {
        std::iter::from_fn(|| self.wake_top(now)).collect()
    }

    fn wake_top(&mut self, now: Timestamp) -> Option<Signal> {
        let worker = &mut self.all[self.parked.pop()?.0];
        worker.activity = Activity::Woken(now);
        self.woken += 1;
        Some(worker.signal.clone())
    }
}

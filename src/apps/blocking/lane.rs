//! One named executor as requests use it. The pool behind the name can be replaced under load.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};

use crate::exchange::{Allowance, Gate, most_of};
use crate::executor::{Executor, Rejection, Stats};

/// Where handlers run: Dubbo's dispatcher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dispatcher {
    /// On the executor.
    #[default]
    All,
    /// On the I/O thread, unless that would mean waiting for a client.
    Direct,
}

/// A named executor, with the gates that share out its threads.
pub struct NamedExecutor {
    current: ArcSwap<Current>,
    pub(super) streaming: Gate,
    pub(super) held_back: AtomicUsize,
    /// By app name, so that a new version of a hung app gets no second helping.
    allowances: Mutex<HashMap<String, Arc<Allowance>>>,
}

pub(super) struct Current {
    pub executor: Executor,
    pub dispatch: Dispatcher,
    pub limits: Limits,
    /// These start from zero with each new executor, as its own counts do.
    refusals: Arc<Refusals>,
}

#[derive(Default)]
struct Refusals {
    rejected: AtomicU64,
    expired: AtomicU64,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// How many tasks run before any has to queue.
    pub threads: usize,
    /// A gate lets as many wait as the executor itself would have taken in.
    longest_line: usize,
    pub queue_timeout: Duration,
}

impl Current {
    fn new(executor: Executor, dispatch: Dispatcher) -> Self {
        let settings = executor.settings();
        let threads = settings.threads_before_queueing();
        let held_back = settings.max_threads - most_of(most_of(threads));
        let longest_line = settings.queue.capacity().saturating_add(held_back);
        let limits = Limits { threads, longest_line, queue_timeout: settings.queue_timeout };
        Self { executor, dispatch, limits, refusals: Arc::default() }
    }
}

impl NamedExecutor {
    /// A lane that leads to `executor`.
    pub fn new(executor: Executor, dispatch: Dispatcher) -> Self {
        let current = Current::new(executor, dispatch);
        Self {
            streaming: Gate::new(most_of(current.limits.threads), current.limits.longest_line),
            current: ArcSwap::from_pointee(current),
            held_back: AtomicUsize::new(0),
            allowances: Mutex::default(),
        }
    }

    /// Sends new requests to `executor`, which may be the present one, resized.
    pub fn redirect(&self, executor: Executor, dispatch: Dispatcher) {
        let mut next = Current::new(executor, dispatch);
        let present = self.current();
        if next.executor.same_as(&present.executor) {
            next.refusals = present.refusals.clone();
        }
        // Resized and not replaced, or an app that has hung would get a second helping.
        let Limits { threads, longest_line, .. } = next.limits;
        self.streaming.resize(most_of(threads), longest_line);
        let allowances = self.allowances.lock();
        allowances.values().for_each(|allowance| allowance.resize(most_of(threads), longest_line));
        self.current.store(Arc::new(next));
    }

    /// The executor in force.
    pub fn executor(&self) -> Executor {
        self.current().executor.clone()
    }

    /// The executor's figures, with the requests that were refused at a gate counted in.
    pub fn stats(&self) -> Stats {
        let current = self.current();
        let mut stats = current.executor.stats();
        stats.rejected += current.refusals.rejected.load(Relaxed);
        stats.expired += current.refusals.expired.load(Relaxed);
        stats
    }

    /// Counts a request that was refused at a gate.
    pub(super) fn count(&self, rejection: Rejection) {
        let Refusals { rejected, expired } = &*self.current().refusals;
        if rejection == Rejection::Expired { expired } else { rejected }.fetch_add(1, Relaxed);
    }

    /// Where handlers run.
    pub fn dispatch(&self) -> Dispatcher {
        self.current().dispatch
    }

    /// How many requests wait at this lane's gates, before they reach the executor's queue.
    pub fn held_back(&self) -> usize {
        self.held_back.load(Relaxed)
    }

    /// The part of this lane that an app may use when it has to share.
    pub fn allowance(&self, app: &str) -> Arc<Allowance> {
        let mut allowances = self.allowances.lock();
        let Limits { threads, longest_line, .. } = self.current().limits;
        allowances.retain(|_, allowance| Arc::strong_count(allowance) > 1);
        let fresh = || Arc::new(Allowance::new(most_of(threads), longest_line));
        allowances.entry(app.into()).or_insert_with(fresh).clone()
    }

    pub(super) fn current(&self) -> Guard<Arc<Current>> {
        self.current.load()
    }
}

//! Limits how many requests are past a point. The rest wait in order, holding no thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::{Semaphore, SemaphorePermit};

/// A first-come, first-served limit with a bounded line in front of it.
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    free: Semaphore,
    places: AtomicUsize,
    /// Passes that are out beyond a limit that has been lowered. They are not reissued.
    excess: AtomicUsize,
    waiting: AtomicUsize,
    longest_line: AtomicUsize,
}

/// A place past a [`Gate`], given back on drop.
pub struct Pass(Gate);

impl Drop for Pass {
    fn drop(&mut self) {
        self.0.free_one();
    }
}

impl Gate {
    /// Lets `places` through and `longest_line` wait.
    pub fn new(places: usize, longest_line: usize) -> Self {
        Self(Arc::new(Shared {
            free: Semaphore::new(places),
            places: places.into(),
            excess: 0.into(),
            waiting: 0.into(),
            longest_line: longest_line.into(),
        }))
    }

    /// Changes both limits. Passes that are out go on counting.
    pub fn resize(&self, places: usize, longest_line: usize) {
        self.0.longest_line.store(longest_line, SeqCst);
        let before = self.0.places.swap(places, SeqCst);
        (before..places).for_each(|_| self.free_one());
        let fewer = before.saturating_sub(places);
        self.0.excess.fetch_add(fewer - self.0.free.forget_permits(fewer), SeqCst);
    }

    /// A pass, if one is free and nobody is ahead.
    pub fn try_enter(&self) -> Option<Pass> {
        self.0.free.try_acquire().ok().map(|permit| self.pass(permit))
    }

    /// Waits for a pass. `None`, at once, if the line is full.
    pub async fn enter(&self) -> Option<Pass> {
        if self.waiting() >= self.0.longest_line.load(SeqCst) {
            return self.try_enter();
        }
        self.enter_however_long_the_line().await
    }

    /// Waits for a pass, for a request that is past being turned away.
    pub async fn enter_however_long_the_line(&self) -> Option<Pass> {
        let _in_line = Tally::on(&self.0.waiting);
        self.0.free.acquire().await.ok().map(|permit| self.pass(permit))
    }

    /// How many are in line.
    pub fn waiting(&self) -> usize {
        self.0.waiting.load(SeqCst)
    }

    fn pass(&self, permit: SemaphorePermit) -> Pass {
        permit.forget();
        Pass(self.clone())
    }

    fn free_one(&self) {
        if self.0.excess.try_update(SeqCst, SeqCst, |excess| excess.checked_sub(1)).is_err() {
            self.0.free.add_permits(1);
        }
    }
}

/// Counts one for as long as it lives.
pub struct Tally<'a>(&'a AtomicUsize);

impl<'a> Tally<'a> {
    /// Adds one to `count`.
    pub fn on(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

//! Limits how many requests are past a point. The rest wait in order, holding no thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A place past a [`Gate`], given back on drop.
pub type Pass = OwnedSemaphorePermit;

/// A first-come, first-served limit with a bounded line in front of it.
#[derive(Clone)]
pub struct Gate {
    places: Arc<Semaphore>,
    waiting: Arc<AtomicUsize>,
    longest_line: usize,
}

impl Gate {
    /// Lets `places` through and `longest_line` wait.
    pub fn new(places: usize, longest_line: usize) -> Self {
        let places = Arc::new(Semaphore::new(places.min(Semaphore::MAX_PERMITS)));
        Self { places, waiting: Arc::default(), longest_line }
    }

    /// A pass, if one is free and nobody is ahead.
    pub fn try_enter(&self) -> Option<Pass> {
        self.places.clone().try_acquire_owned().ok()
    }

    /// Waits for a pass. `None`, at once, if the line is full.
    pub async fn enter(&self) -> Option<Pass> {
        let ahead = self.waiting.fetch_add(1, Relaxed);
        let _in_line = InLine(&self.waiting);
        if ahead >= self.longest_line {
            return self.try_enter();
        }
        self.places.clone().acquire_owned().await.ok()
    }

    /// How many are in line.
    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }
}

struct InLine<'a>(&'a AtomicUsize);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

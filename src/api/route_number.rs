//! The number of the route that a request took, as one thread leaves it for another.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It is read only after the response has been handed over, which orders the two.
#[derive(Default)]
pub(crate) struct RouteNumber(AtomicUsize);

impl RouteNumber {
    pub fn set(&self, number: Option<usize>) {
        self.0.store(number.map_or(0, |number| number + 1), Relaxed);
    }

    pub fn get(&self) -> Option<usize> {
        self.0.load(Relaxed).checked_sub(1)
    }
}

//! The primitives that the model checker replaces.
//!
//! The executor locks, sleeps, reads the clock and starts threads through this module alone, so
//! `tests/loom` can run its real source over loom's versions of the same names.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};

/// As roomy as a main thread's. Only the pages that a thread touches take memory.
const STACK_SIZE: usize = 8 << 20;

pub(crate) fn now() -> Instant {
    Instant::now()
}

pub(crate) fn spawn(name: String, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    let builder = thread::Builder::new().name(name).stack_size(STACK_SIZE);
    builder.spawn(body).map(drop)
}

/// Sleeps until notified, or until `deadline` if there is one. It may also return early.
pub(crate) fn wait_until<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Option<Instant>,
) -> MutexGuard<'a, T> {
    let Some(deadline) = deadline else {
        return condvar.wait(guard).unwrap_or_else(PoisonError::into_inner);
    };
    let woken = condvar.wait_timeout(guard, deadline.saturating_duration_since(now()));
    woken.unwrap_or_else(PoisonError::into_inner).0
}

/// A semaphore of one permit, on which only the thread that made it may wait.
#[derive(Clone)]
pub(crate) struct Signal(Arc<Permit>);

struct Permit {
    /// Kept apart from the thread's park token, which any code on that thread may use up.
    raised: AtomicBool,
    owner: thread::Thread,
}

impl Signal {
    pub(crate) fn for_this_thread() -> Self {
        Self(Arc::new(Permit { raised: AtomicBool::new(false), owner: thread::current() }))
    }

    pub(crate) fn raise(&self) {
        self.0.raised.store(true, Ordering::Release);
        self.0.owner.unpark();
    }

    /// Takes the permit, or returns false once `timeout` has passed without one.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let take = || self.0.raised.swap(false, Ordering::Acquire);
        if take() {
            return true;
        }
        let start = now();
        let mut left = timeout;
        while !left.is_zero() {
            thread::park_timeout(left);
            if take() {
                return true;
            }
            left = timeout.saturating_sub(start.elapsed());
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_survives_other_uses_of_the_park_token() {
        let signal = Signal::for_this_thread();
        signal.raise();
        thread::park();
        assert!(signal.wait(Duration::from_secs(10)));

        thread::current().unpark();
        let start = now();
        assert!(!signal.wait(Duration::from_millis(20)));
        assert!(start.elapsed() >= Duration::from_millis(20));
    }
}

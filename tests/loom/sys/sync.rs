//! `src/sys/sync.rs` over loom's primitives, with a clock that only a model moves.
//!
//! Loom never lets a timed wait expire, so a model says how many idle waits run out. Such a wait
//! returns at once, and loom then tries every place for what the worker does next.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};

// All the threads of a model run on one real thread, and so share these.
thread_local! {
    static NOW: Cell<Instant> = Cell::new(Instant::now());
    static TIMEOUTS: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn now() -> Instant {
    NOW.get()
}

pub(crate) fn advance(by: Duration) {
    NOW.set(now() + by);
}

pub(crate) fn time_out_idle_waits(count: usize) {
    TIMEOUTS.set(count);
}

/// Leaves out the reporter, which takes no part in the protocol: loom has five threads in all.
pub(crate) fn spawn(name: String, body: Box<dyn FnOnce() + Send>) -> io::Result<()> {
    if name.ends_with("-report") {
        return Ok(());
    }
    loom::thread::Builder::new().stack_size(1 << 16).spawn(body).map(drop)
}

pub(crate) fn wait_until<'a, T>(
    condvar: &Condvar,
    guard: MutexGuard<'a, T>,
    _: Option<Instant>,
) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap()
}

#[derive(Clone)]
pub(crate) struct Signal(Arc<(Mutex<bool>, Condvar)>);

impl Signal {
    pub(crate) fn for_this_thread() -> Self {
        Self(Arc::new((Mutex::new(false), Condvar::new())))
    }

    pub(crate) fn raise(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_one();
    }

    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let mut raised = self.0.0.lock().unwrap();
        while !*raised {
            if TIMEOUTS.get() > 0 {
                TIMEOUTS.set(TIMEOUTS.get() - 1);
                // Twice over, which outlasts jetty's pause in eviction.
                advance(2 * timeout);
                return false;
            }
            raised = self.0.1.wait(raised).unwrap();
        }
        std::mem::take(&mut *raised)
    }
}

//! Wakes an executor once for all the requests that an I/O thread has just read.
//!
//! A wake-up for each request would cost a context switch for each. The wake-up is put off until
//! the runtime has run out of work or has polled its sockets again, which it does every 61 tasks,
//! so the delay is bounded even on a thread that is never idle.

use std::cell::RefCell;
use std::time::Instant;

use tokio::runtime::Handle;

use crate::executor::Executor;
use crate::sys::pace;
use crate::sys::sync::{FEW_TASKS, Spinner};

#[derive(Default)]
struct Batch {
    executors: Vec<Executor>,
    tasks: usize,
    spinner: Spinner,
}

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}

/// Sees to it that `executor` is woken soon. Call it on an I/O thread.
pub(super) fn owe_wake(executor: &Executor) {
    BATCH.with_borrow_mut(|batch| {
        if batch.tasks == 0 {
            tokio::task::spawn_local(async {
                tokio::task::yield_now().await;
                BATCH.with_borrow_mut(Batch::send);
            });
        }
        batch.tasks += 1;
        if !batch.executors.iter().any(|known| known.same_as(executor)) {
            batch.executors.push(executor.clone());
        }
    });
}

impl Batch {
    fn send(&mut self) {
        self.executors.drain(..).for_each(|executor| executor.wake());
        // On a quiet server a quick handler answers sooner than this thread could sleep and wake.
        if std::mem::take(&mut self.tasks) <= FEW_TASKS && !pace::are_cores_held(Instant::now()) {
            let runtime = Handle::current().metrics();
            self.spinner.spin_until(|| runtime.global_queue_depth() > 0);
        }
    }
}

//! Wakes an executor once for all the requests that an I/O thread has just read.
//!
//! A wake-up for each request would cost a context switch for each. The wake-up is put off until
//! the runtime has run out of work or has polled its sockets again, which it does every 61 tasks,
//! so the delay is bounded even on a thread that is never idle.

use std::cell::RefCell;

use crate::executor::Executor;

thread_local! {
    static OWED: RefCell<Vec<Executor>> = const { RefCell::new(Vec::new()) };
}

/// Sees to it that `executor` is woken soon. Call it on an I/O thread.
pub(super) fn owe_wake(executor: &Executor) {
    OWED.with_borrow_mut(|owed| {
        if owed.is_empty() {
            tokio::task::spawn_local(async {
                tokio::task::yield_now().await;
                OWED.with_borrow_mut(|owed| owed.drain(..).for_each(|executor| executor.wake()));
            });
        }
        if !owed.iter().any(|known| known.same_as(executor)) {
            owed.push(executor.clone());
        }
    });
}

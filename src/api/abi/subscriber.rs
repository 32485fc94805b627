//! Makes a subscriber the default of each thread that runs a library's code.
//!
//! That is for an app that sets the global default itself. A thread's default takes precedence.

use std::cell::Cell;
use std::sync::OnceLock;

use tracing_core::{Dispatch, dispatcher};

pub(super) static THREAD_SUBSCRIBER: OnceLock<Dispatch> = OnceLock::new();

/// Call it before the app's code. It does nothing in the server, or in any other library.
#[inline]
pub(crate) fn subscribe_this_thread() {
    thread_local! {
        static IS_SUBSCRIBED: Cell<bool> = const { Cell::new(false) };
    }
    #[cold]
    fn subscribe(subscriber: &Dispatch) {
        if !IS_SUBSCRIBED.replace(true) {
            // It stays for the thread's life. Only this library's copy of `tracing` has it.
            std::mem::forget(dispatcher::set_default(subscriber));
        }
    }
    if let Some(subscriber) = THREAD_SUBSCRIBER.get() {
        subscribe(subscriber);
    }
}

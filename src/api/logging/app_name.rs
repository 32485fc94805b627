//! Which app a thread is running, for an app that shares the server's own logger.

use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    static APP: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// Gives the name that the thread had before.
pub fn set_current_app(name: Option<Arc<str>>) -> Option<Arc<str>> {
    APP.replace(name)
}

pub fn current_app() -> Option<Arc<str>> {
    // The slot is gone while the thread exits.
    APP.try_with(|name| name.borrow().clone()).ok()?
}

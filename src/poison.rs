//! Locking that outlives a panic.
//!
//! No lock taken this way is held while app code runs. Refusing everyone who comes after a panic
//! would mend nothing, and that is just when the logs and the admin port are needed most.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! A session store for tests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::StatusCode;

use crate::api::{Error, Result, SessionOp, SessionStore};

/// How long a request waits for a session, so that a deadlock fails a test instead of hanging it.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Sessions in memory, for tests only: they never expire, and their ids are easy to guess.
#[derive(Default)]
pub struct MemorySessions {
    entries: Mutex<Entries>,
    released: Condvar,
    made: AtomicU64,
}

type Entries = HashMap<String, Entry>;

struct Entry {
    data: Vec<u8>,
    is_held: bool,
}

impl MemorySessions {
    /// How many sessions there are.
    pub fn count(&self) -> usize {
        self.entries().len()
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SessionStore for MemorySessions {
    fn apply(&self, operation: SessionOp<'_>) -> Result<Option<Vec<u8>>> {
        let mut entries = self.entries();
        // Waiters wake once the lock is free again, and so see what this operation does.
        self.released.notify_all();
        let data = match operation {
            SessionOp::Open(id) => {
                let is_held = |all: &mut Entries| all.get(id).is_some_and(|entry| entry.is_held);
                let waited = self.released.wait_timeout_while(entries, TIMEOUT, is_held);
                let (mut entries, wait) = waited.unwrap_or_else(PoisonError::into_inner);
                if wait.timed_out() {
                    return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "the session is busy"));
                }
                let Some(entry) = entries.get_mut(id) else { return Ok(None) };
                entry.is_held = true;
                return Ok(Some(entry.data.clone()));
            }
            SessionOp::Peek(id) => return Ok(entries.get(id).map(|entry| entry.data.clone())),
            SessionOp::Close(id, changed) => {
                if let Some(Entry { data, .. }) = entries.remove(id) {
                    let data = changed.map_or(data, Vec::from);
                    entries.insert(id.into(), Entry { data, is_held: false });
                }
                return Ok(None);
            }
            SessionOp::Destroy(id) => return Ok(entries.remove(id).and(None)),
            SessionOp::Create => Vec::new(),
            SessionOp::Renew(id) => entries.remove(id).map(|entry| entry.data).unwrap_or_default(),
        };
        let id = format!("test-{}", self.made.fetch_add(1, Relaxed));
        entries.insert(id.clone(), Entry { data, is_held: true });
        Ok(Some(id.into()))
    }
}

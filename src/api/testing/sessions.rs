//! A session store for tests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::StatusCode;

use crate::api::{Error, Result, SessionStore};

/// How long a request waits for a session, so that a deadlock fails a test instead of hanging it.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Sessions in memory, for tests only: they never expire, and their ids are easy to guess.
#[derive(Default)]
pub struct MemorySessions {
    entries: Mutex<HashMap<String, Entry>>,
    released: Condvar,
    made: AtomicU64,
}

struct Entry {
    data: Vec<u8>,
    is_held: bool,
}

impl MemorySessions {
    /// How many sessions there are.
    pub fn count(&self) -> usize {
        self.entries().len()
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hold_new(&self, data: Vec<u8>) -> String {
        let id = format!("test-{}", self.made.fetch_add(1, Relaxed));
        self.entries().insert(id.clone(), Entry { data, is_held: true });
        id
    }
}

impl SessionStore for MemorySessions {
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let is_held = |all: &mut HashMap<_, Entry>| all.get(id).is_some_and(|entry| entry.is_held);
        let waited = self.released.wait_timeout_while(self.entries(), TIMEOUT, is_held);
        let (mut entries, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "the session is busy"));
        }
        Ok(entries.get_mut(id).map(|entry| {
            entry.is_held = true;
            entry.data.clone()
        }))
    }

    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.entries().get(id).map(|entry| entry.data.clone()))
    }

    fn create(&self) -> Result<String> {
        Ok(self.hold_new(Vec::new()))
    }

    fn renew(&self, id: &str) -> Result<String> {
        let data = self.peek(id)?.unwrap_or_default();
        self.destroy(id)?;
        Ok(self.hold_new(data))
    }

    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()> {
        if let Some(entry) = self.entries().get_mut(id) {
            entry.is_held = false;
            if let Some(changed) = changed {
                entry.data = changed.to_vec();
            }
        }
        self.released.notify_all();
        Ok(())
    }

    fn destroy(&self, id: &str) -> Result<()> {
        self.entries().remove(id);
        self.released.notify_all();
        Ok(())
    }
}

//! Counts sessions for `/status`, which must not wait for a shared store that is slow or down.
//!
//! At most one count runs at a time, on another thread. A caller gets its result if it ends within
//! [`MAX_WAIT`], and else that of the count before.

use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::executor::Executor;
use crate::sessions::Sessions;

const MAX_WAIT: Duration = Duration::from_millis(50);

/// By app. An app whose store did not answer is left out.
type Counts = HashMap<String, usize>;

pub(super) struct SessionCounter {
    executor: Executor,
    state: Mutex<CountState>,
    counted: Condvar,
}

#[derive(Default)]
struct CountState {
    counts: Counts,
    counting_since: Option<Instant>,
}

impl SessionCounter {
    pub fn new(executor: Executor) -> Self {
        Self { executor, state: Mutex::default(), counted: Condvar::new() }
    }

    pub fn counts(self: &Arc<Self>, sessions: &Arc<Sessions>, apps: Vec<String>) -> Counts {
        let mut state = self.state.lock();
        if state.counting_since.is_none() {
            let (counter, sessions) = (self.clone(), sessions.clone());
            let submitted = self.executor.execute(move || counter.count(&sessions, apps));
            state.counting_since = submitted.is_ok().then(Instant::now);
        }
        let since = state.counting_since;
        let left = since.map_or(Duration::ZERO, |since| MAX_WAIT.saturating_sub(since.elapsed()));
        self.counted.wait_while_for(&mut state, |s| s.counting_since == since, left);
        state.counts.clone()
    }

    fn count(&self, sessions: &Sessions, apps: Vec<String>) {
        let count = |app: String| sessions.count(&app).ok().map(|count| (app, count));
        let counts = apps.into_iter().map_while(count).collect();
        *self.state.lock() = CountState { counts, counting_since: None };
        self.counted.notify_all();
    }
}

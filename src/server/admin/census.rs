//! Counts sessions for those who cannot wait, since a shared store may be slow or down.
//!
//! At most one count is under way, on a thread of its own. Whoever asks gets its result if it is
//! prompt, and else that of the count before.

use parking_lot::{Condvar, Mutex};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::executor::Executor;
use crate::sessions::Sessions;

const PROMPT: Duration = Duration::from_millis(50);

/// By app. An app whose store did not answer is left out.
type Counts = HashMap<String, usize>;

pub(super) struct Census {
    executor: Executor,
    state: Mutex<State>,
    counted: Condvar,
}

#[derive(Default)]
struct State {
    counts: Counts,
    under_way_since: Option<Instant>,
}

impl Census {
    pub fn new(executor: Executor) -> Self {
        Self { executor, state: Mutex::default(), counted: Condvar::new() }
    }

    pub fn counts(self: &Arc<Self>, sessions: &Arc<Sessions>, apps: Vec<String>) -> Counts {
        let mut state = self.state.lock();
        if state.under_way_since.is_none() {
            let (census, sessions) = (self.clone(), sessions.clone());
            let begun = self.executor.execute(move || census.count(&sessions, apps));
            state.under_way_since = begun.is_ok().then(Instant::now);
        }
        let since = state.under_way_since;
        let left = since.map_or(Duration::ZERO, |since| PROMPT.saturating_sub(since.elapsed()));
        self.counted.wait_while_for(&mut state, |s| s.under_way_since == since, left);
        state.counts.clone()
    }

    fn count(&self, sessions: &Sessions, apps: Vec<String>) {
        let count = |app: String| sessions.count(&app).ok().map(|count| (app, count));
        let counts = apps.into_iter().map_while(count).collect();
        *self.state.lock() = State { counts, under_way_since: None };
        self.counted.notify_all();
    }
}

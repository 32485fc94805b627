//! What a process's executors and async runtimes have in hand.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::executor::Running;
use crate::sys::stack::ThreadId;

#[derive(Default)]
pub struct Work {
    pub threads: Vec<WorkThread>,
    pub suspended: Vec<Suspended>,
}

impl FromIterator<Self> for Work {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        let mut all = Self::default();
        for Self { threads, suspended } in parts {
            all.threads.extend(threads);
            all.suspended.extend(suspended);
        }
        all
    }
}

/// A thread that may have work. Its stack tells whether it does.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkThread {
    pub id: ThreadId,
    pub name: String,
    /// As `/status` names it. Empty for a thread of no executor.
    pub executor: String,
    /// What it is running, and for how long, if that is known.
    pub task: Option<(String, Duration)>,
}

impl WorkThread {
    pub fn running(executor: &str, running: Running) -> Self {
        let Running { thread, thread_id, task, age, .. } = running;
        Self { id: thread_id, name: thread, executor: executor.into(), task: Some((task, age)) }
    }
}

/// Like requests to an async app that are on no thread.
#[derive(Serialize, Deserialize)]
pub struct Suspended {
    pub executor: String,
    /// The method and path.
    pub request: String,
    pub count: u64,
}

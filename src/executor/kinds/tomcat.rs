//! `tomcat`: an idle thread, else a new one, else the queue.
//!
//! The JDK's pool grows only when its queue declines a task. Tomcat turns that order round with a
//! [`TaskQueue`] that declines for as long as a thread could be added.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::jdk;
use crate::executor::{Admission, Load, Policy};

#[derive(Default)]
pub(super) struct StandardThreadExecutor {
    /// Tasks accepted and not yet ended.
    submitted_count: AtomicUsize,
}

impl Policy for StandardThreadExecutor {
    fn admit(&mut self, load: &Load) -> Admission {
        let submitted_count = self.submitted_count.fetch_add(1, Relaxed) + 1;
        let admission = TaskQueue { load, submitted_count }.execute();
        if admission == Admission::Reject {
            self.submitted_count.fetch_sub(1, Relaxed);
        }
        admission
    }

    fn task_ended(&mut self) {
        self.submitted_count.fetch_sub(1, Relaxed);
    }

    fn wanted_threads(&self, load: &Load) -> usize {
        self.submitted_count.load(Relaxed).max(load.settings.min_threads)
    }

    fn dump(&self, _: &Load) -> Option<String> {
        Some(format!("submitted_count {}", self.submitted_count.load(Relaxed)))
    }
}

/// The queue as one new task finds it.
pub(super) struct TaskQueue<'a> {
    pub(super) load: &'a Load<'a>,
    /// Includes the new task.
    pub(super) submitted_count: usize,
}

impl TaskQueue<'_> {
    /// The JDK's steps over this queue, and one retry before a rejection stands.
    pub(super) fn execute(&self) -> Admission {
        match jdk::execute(self.load, self.load.settings.min_threads, self.offer()) {
            Admission::Reject if self.force() => Admission::Enqueue,
            admission => admission,
        }
    }

    /// Takes the task only if a thread is free for it. Declining makes the pool try to grow.
    fn offer(&self) -> bool {
        self.submitted_count <= self.load.threads
    }

    /// The retry once no thread can be added: takes the task if it fits.
    fn force(&self) -> bool {
        self.load.has_room()
    }
}

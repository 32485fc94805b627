//! Does for an async app what its own runtime may be too busy to: refuses requests that have waited
//! too long, ends event streams in a drain, and reports what blocks a worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::queue::{SharedQueue, refusal};
use crate::api::abi::AsyncApp;
use crate::api::service::{BlockedWorker, RuntimeSample};
use crate::apps::blocking::ExecutorStats;
use crate::executor::Running;
use crate::telemetry::Throttle;

/// The `kind` of a runtime among the executors.
pub const ASYNC_KIND: &str = "async";
pub(super) const INTERVAL: Duration = Duration::from_millis(200);
/// A worker that has not moved for this long is reported.
const BLOCKED: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    pub name: String,
    pub worker_threads: usize,
    pub queue: Arc<SharedQueue>,
    pub app: Arc<dyn AsyncApp>,
    pub is_draining: AtomicBool,
    pub last_sample: Mutex<RuntimeSample>,
    pub warning: Throttle,
}

impl Monitor {
    pub fn tick(&self) {
        for request in self.queue.update(|queue| queue.expire()) {
            request.call.fail(refusal("the app did not take the request within queue_timeout"));
        }
        if self.is_draining.load(Relaxed) {
            let calls = self.queue.queue.lock().taken();
            calls.iter().for_each(|call| call.end_event_stream());
        }
        let sample: RuntimeSample = serde_json::from_slice(&self.app.sample()).unwrap_or_default();
        let longest = sample.blocked.iter().max_by_key(|worker| worker.age);
        if let Some(worker) = longest.filter(|worker| worker.age >= BLOCKED)
            && self.warning.allow()
        {
            tracing::warn!(
                "a worker of an async app is blocked, and its other requests may be waiting: {}; \
                 move such work into `run_blocking` or `spawn_blocking`",
                self.describe(worker)
            );
        }
        *self.last_sample.lock() = sample;
    }

    /// The runtime as an executor: its workers are the threads, and its requests the tasks.
    pub fn stats(&self) -> ExecutorStats {
        let (mut stats, threads) = (self.queue.queue.lock().stats(), self.worker_threads);
        let sample = self.last_sample.lock();
        stats.kind = ASYNC_KIND.into();
        (stats.threads, stats.largest) = (threads, threads);
        (stats.min_threads, stats.max_threads) = (threads, threads);
        (stats.active, stats.idle) = (sample.active, threads.saturating_sub(sample.active));
        stats.panicked = sample.panicked;
        let running = sample.blocked.iter().map(|worker| self.describe(worker)).collect();
        ExecutorStats { stats, running, ..ExecutorStats::default() }
    }

    fn describe(&self, BlockedWorker { thread_and_request, age }: &BlockedWorker) -> Running {
        let spawned = || (format!("{}-async", self.name), "a task that it spawned".into());
        let (thread, task) = thread_and_request.clone().unwrap_or_else(spawned);
        Running { thread, task: format!("{}: {task}", self.name), age: *age }
    }
}

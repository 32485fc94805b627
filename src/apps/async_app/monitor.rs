//! Does for an async app what its own runtime may be too busy to: refuses requests that have waited
//! too long, ends event streams in a drain, and reports what blocks a worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::queue::{SharedQueue, refusal};
use crate::api::RequestId;
use crate::api::abi::AsyncApp;
use crate::api::service::{BlockedWorker, RuntimeSample, describe};
use crate::apps::blocking::ExecutorStats;
use crate::executor::Running;
use crate::stacks::{Suspended, ThreadDump, Work, WorkThread};
use crate::telemetry::Throttle;

/// The `kind` of a runtime among the executors.
pub const ASYNC_KIND: &str = "async";
pub(super) const INTERVAL: Duration = Duration::from_millis(200);
/// A worker that has not moved for this long is reported.
const BLOCKED: Duration = Duration::from_secs(1);
/// How many suspended requests are looked at. They stand for the rest.
const MAX_SUSPENDED: usize = 200;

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
            self.warn(worker, &sample);
        }
        *self.last_sample.lock() = sample;
    }

    fn warn(&self, worker: &BlockedWorker, sample: &RuntimeSample) {
        let (blocked, mut threads) = (self.describe(worker, sample), self.threads(sample));
        // A spawned task's thread is not known, so all that are busy with no request are shown.
        match worker.thread_and_request {
            Some(_) => threads.retain(|thread| thread.name == blocked.thread),
            None => threads.retain(|thread| thread.task.is_none()),
        }
        let text = format!(
            "a worker of an async app is blocked, and its other requests may be waiting: \
             {blocked}; move such work into `run_blocking` or `spawn_blocking`"
        );
        let request = RequestId::from_text(worker.request_id.as_deref());
        let _entered = request.enter();
        let warn = {
            let text = text.clone();
            move || {
                let _entered = request.enter();
                tracing::warn!(stack = ThreadDump::of(threads).busy_groups(), "{text}");
            }
        };
        // Taking a stack may outlast a tick, and the queue must go on expiring.
        if thread::Builder::new().name("stacks".into()).spawn(warn).is_err() {
            tracing::warn!("{text}");
        }
    }

    pub fn executor_name(&self) -> String {
        format!("async:{}", self.name)
    }

    /// The runtime's threads as of the last tick, and the requests that are on none of them.
    pub fn work(&self) -> Work {
        let (calls, weight) = self.queue.queue.lock().some_taken(MAX_SUSPENDED);
        let mut counts = BTreeMap::<String, u64>::new();
        for call in calls {
            *counts.entry(describe(&call.head)).or_default() += weight as u64;
        }
        let sample = self.last_sample.lock();
        for polled in sample.threads.iter().filter_map(|thread| thread.request.as_ref()) {
            if let Some(count) = counts.get_mut(polled) {
                *count = count.saturating_sub(1);
            }
        }
        let suspended = (counts.into_iter().filter(|(_, count)| *count > 0))
            .map(|(request, count)| Suspended { executor: self.executor_name(), request, count });
        Work { threads: self.threads(&sample), suspended: suspended.collect() }
    }

    fn threads(&self, sample: &RuntimeSample) -> Vec<WorkThread> {
        let blocked = self.blocked(sample);
        let threads = sample.threads.iter().map(|thread| WorkThread {
            id: thread.id,
            name: thread.name.clone(),
            executor: self.executor_name(),
            task: blocked
                .iter()
                .find(|it| it.thread == thread.name)
                .map(|it| (it.task.clone(), it.age)),
        });
        threads.collect()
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
        ExecutorStats { stats, running: self.blocked(&sample), ..ExecutorStats::default() }
    }

    fn blocked(&self, sample: &RuntimeSample) -> Vec<Running> {
        sample.blocked.iter().map(|worker| self.describe(worker, sample)).collect()
    }

    fn describe(&self, worker: &BlockedWorker, sample: &RuntimeSample) -> Running {
        let BlockedWorker { thread_and_request, request_id, age } = worker;
        let spawned = || (format!("{}-async", self.name), "a task that it spawned".into());
        let (thread, task) = thread_and_request.clone().unwrap_or_else(spawned);
        let thread_id = sample.threads.iter().find(|it| it.name == thread).map_or(0, |it| it.id);
        let task = format!("{}: {task}", self.name);
        Running { thread, thread_id, task, task_id: request_id.clone(), age: *age }
    }
}

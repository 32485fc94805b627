//! Finds the workers of a runtime that are blocked, and the requests that block them.
//!
//! tokio's metrics say whether a worker is making progress. Each thread also shows the head of the
//! request that it is polling, and counts its polls.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::runtime::RuntimeMetrics;

use crate::api::RequestId;
use crate::api::encoded_head::{fields, request_id, tag};

/// A runtime at one instant.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeSample {
    /// How many workers are awake.
    pub active: usize,
    /// Those that have not moved since the sample before.
    pub blocked: Vec<BlockedWorker>,
    /// How many requests have panicked.
    pub panicked: u64,
    /// Its workers, and the threads of `spawn_blocking`.
    pub threads: Vec<RuntimeThread>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RuntimeThread {
    /// The kernel's number for it, or 0.
    pub id: i32,
    pub name: String,
    /// The method and path that it is polling.
    pub request: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct BlockedWorker {
    /// With the request's method and path, if it is polling one.
    pub thread_and_request: Option<(String, String)>,
    pub request_id: Option<String>,
    pub age: Duration,
}

#[derive(Default)]
struct ThreadState {
    polls: u64,
    head: Option<Bytes>,
}

thread_local! {
    static STATE: OnceCell<Arc<Mutex<ThreadState>>> = const { OnceCell::new() };
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows `head` as this thread's request while `poll` runs, which must not unwind.
pub(super) fn polling<T>(head: &mut Option<Bytes>, poll: impl FnOnce() -> T) -> T {
    STATE.with(|state| {
        let Some(state) = state.get() else { return poll() };
        let swap = |head: &mut Option<Bytes>| {
            let mut state = lock(state);
            state.polls += 1;
            std::mem::swap(&mut state.head, head);
        };
        swap(&mut *head);
        let output = poll();
        swap(head);
        output
    })
}

/// The method and path of the request that this thread is polling.
pub(super) fn current_request() -> Option<String> {
    STATE.with(|state| lock(state.get()?).head.as_deref().map(describe))
}

/// The id of the request that this thread is polling.
pub(super) fn current_request_id() -> Option<RequestId> {
    STATE.try_with(|state| request_id(lock(state.get()?).head.as_deref()?)).ok()?
}

/// The method and path in an encoded head. It leaves out the query.
pub fn describe(head: &[u8]) -> String {
    let field = |wanted| fields(head).find(|(tag, _)| *tag == wanted).map(|(_, value)| value);
    let target = field(tag::URI).or(field(tag::TARGET)).unwrap_or_default();
    let target = http::Uri::try_from(target).unwrap_or_default();
    format!("{} {}", String::from_utf8_lossy(field(tag::METHOD).unwrap_or_default()), target.path())
}

/// A count, and since when it has stood.
struct Progress<T>(T, Instant);

impl<T: PartialEq> Progress<T> {
    /// How long it has stood, unless it has changed.
    fn update(&mut self, count: T) -> Option<Duration> {
        if self.0 == count {
            return Some(self.1.elapsed());
        }
        *self = Self(count, Instant::now());
        None
    }
}

#[derive(Default)]
pub(super) struct Workers {
    /// Any of the runtime's threads can become a worker.
    threads: Vec<(RuntimeThread, Weak<Mutex<ThreadState>>, Progress<u64>)>,
    by_index: Vec<Progress<(u64, Duration)>>,
}

impl Workers {
    pub fn add_this_thread(&mut self) {
        let name = std::thread::current().name().unwrap_or_default().to_owned();
        let state = STATE.with(|state| Arc::downgrade(state.get_or_init(Arc::default)));
        let link = std::fs::read_link("/proc/thread-self").unwrap_or_default();
        let id = link.file_name().and_then(|id| id.to_str()?.parse().ok()).unwrap_or(0);
        self.threads.push((
            RuntimeThread { id, name, request: None },
            state,
            Progress(0, Instant::now()),
        ));
    }

    pub fn sample(&mut self, metrics: &RuntimeMetrics) -> RuntimeSample {
        let (mut sample, mut ages) = (RuntimeSample::default(), Vec::new());
        self.by_index.resize_with(metrics.num_workers(), || {
            Progress((u64::MAX, Duration::ZERO), Instant::now())
        });
        for (index, progress) in self.by_index.iter_mut().enumerate() {
            let parks = metrics.worker_park_unpark_count(index);
            let age = progress.update((parks, metrics.worker_total_busy_duration(index)));
            if parks.is_multiple_of(2) {
                sample.active += 1;
                ages.extend(age);
            }
        }
        self.threads.retain(|(_, state, _)| state.strong_count() > 0);
        let mut moving = 0;
        for (thread, state, progress) in &mut self.threads {
            let Some(state) = state.upgrade() else { continue };
            let state = lock(&state);
            let request = state.head.as_deref().map(describe);
            sample.threads.push(RuntimeThread { request: request.clone(), ..thread.clone() });
            match (progress.update(state.polls), request) {
                (None, _) => moving += 1,
                (Some(age), Some(request)) => {
                    let thread_and_request = Some((thread.name.clone(), request));
                    let request_id =
                        state.head.as_deref().and_then(request_id).map(|id| id.to_string());
                    sample.blocked.push(BlockedWorker { thread_and_request, request_id, age });
                }
                (Some(_), None) => {}
            }
        }
        // A poll that is in `block_in_place` has handed its worker on, and blocks none.
        sample.blocked.sort_by_key(|worker| worker.age);
        sample.blocked.truncate(ages.len());
        // A worker reports its progress only now and then, so one that serves requests may seem still.
        ages.sort();
        let others = ages.into_iter().skip(sample.blocked.len() + moving);
        sample.blocked.extend(others.map(|age| BlockedWorker {
            thread_and_request: None,
            request_id: None,
            age,
        }));
        sample
    }
}

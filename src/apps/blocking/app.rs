//! What an app's service shares with its tasks.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::NamedExecutor;
use crate::api::Instance;
use crate::exchange::InFlight;
use crate::exchange::compress::CompressionConfig;
use crate::executor::{Class, Executor, Kinds, Options, Queue};

/// One version of an app, on its executor. Whatever may run the app's code holds one of these.
pub(super) struct BlockingApp {
    pub name: String,
    pub instance: Arc<dyn Instance>,
    pub executor: Arc<NamedExecutor>,
    /// Its group on the executor, or 0 if it does not count as sharing that.
    pub group: usize,
    pub compression: CompressionConfig,
    /// Last, so that it outlasts `instance`.
    pub in_flight: InFlight,
}

impl BlockingApp {
    /// How much longer a thread of `class` should wait for its client before it asks again, out of
    /// the time that is `left`. `None` means give up: a client that `is_too_slow` is waited for
    /// only while no other request needs its share.
    pub fn client_wait(
        &self,
        class: &Class,
        left: Option<Duration>,
        is_too_slow: bool,
    ) -> Option<Duration> {
        let is_wanted = |pool: &Executor| pool.with_shares(|shares| shares.is_wanted(class));
        if is_too_slow && self.executor.pools().iter().any(is_wanted) {
            return None;
        }
        Some(left?.min(Duration::from_millis(500)))
    }
}

impl Drop for BlockingApp {
    fn drop(&mut self) {
        if self.group != 0 {
            self.executor.unregister(self.group);
        }
    }
}

/// Runs app code, such as a destructor, that has no task on the app's executor and must not block
/// the caller. At most one waits for each request or connection. The threads start at first use.
pub(super) fn clean_up(work: impl FnOnce() + Send + 'static) {
    static CLEANUP: LazyLock<Option<Executor>> = LazyLock::new(|| {
        let options = Options {
            max_threads: Some(8),
            idle_timeout: Some(Duration::from_secs(5)),
            queue: Some(Queue::Unbounded),
            queue_timeout: Some(Duration::from_secs(3600)),
            ..Options::default()
        };
        Executor::start("cleanup", Kinds::default().get("eager")?.settings(&options).ok()?).ok()
    });
    // If no thread can be had, what `work` owns is dropped here.
    if let Some(executor) = &*CLEANUP {
        let _ = executor.execute(work);
    }
}

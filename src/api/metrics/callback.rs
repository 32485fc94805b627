//! Calls one function of an app's again and again, on a thread of its own, and keeps its last result.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::api::abi::subscribe_this_thread;
use crate::api::fault::{self, OneLine};
use crate::api::logging::{self, container_logger};
use crate::api::{Error, Result};

/// From the end of one call to the start of the next.
const INTERVAL: Duration = Duration::from_secs(1);
/// A call that has taken this long counts as failed.
pub(in crate::api) const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ERROR_CHARS: usize = 512;

#[derive(Clone)]
pub(super) struct Callback(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    last: Option<Result<f64, String>>,
    /// When the last call ended, or else when the first began.
    since: Instant,
    is_stopped: bool,
}

impl Callback {
    /// The first call is made at once. `what` names it in the log.
    pub fn start(what: String, call: impl FnMut() -> Result<f64> + Send + 'static) -> Result<Self> {
        let state = State { last: None, since: Instant::now(), is_stopped: false }.into();
        let callback = Self(Arc::new(Shared { state, changed: Condvar::new() }));
        let running = callback.clone();
        #[cfg(feature = "server")]
        let app = crate::api::logging::current_app();
        thread::Builder::new().name("app-metrics".into()).spawn(move || {
            subscribe_this_thread();
            #[cfg(feature = "server")]
            crate::api::logging::set_current_app(app);
            running.run(&what, call);
        })?;
        Ok(callback)
    }

    pub fn result(&self) -> Result<f64, String> {
        let state = self.lock();
        match &state.last {
            Some(last) if state.since.elapsed() < INTERVAL + TIMEOUT => last.clone(),
            _ => Err("it has not returned".into()),
        }
    }

    /// Blocks until the first call has ended or timed out.
    pub fn await_first(&self) {
        let state = self.lock();
        let left = TIMEOUT.saturating_sub(state.since.elapsed());
        drop(self.0.changed.wait_timeout_while(state, left, |state| state.last.is_none()));
    }

    /// No further call begins. One that is under way is not waited for, since it may never end.
    pub fn stop(&self) {
        self.lock().is_stopped = true;
        self.0.changed.notify_all();
    }

    fn run(&self, what: &str, mut call: impl FnMut() -> Result<f64>) {
        let mut was_failing = false;
        while !self.lock().is_stopped {
            let result = fault::catch(&mut call);
            if self.lock().is_stopped {
                break;
            }
            match (&result, std::mem::replace(&mut was_failing, result.is_err())) {
                (Err(error), false) => {
                    logging::warn(format_args!("{what} fails: {}", OneLine(error)))
                }
                (Ok(_), true) => {
                    log::info!(logger: container_logger(), target: "app", "{what} works again")
                }
                _ => {}
            }
            let last = Some(result.map_err(first_line));
            let mut state = self.lock();
            (state.last, state.since) = (last, Instant::now());
            self.0.changed.notify_all();
            drop(self.0.changed.wait_timeout_while(state, INTERVAL, |state| !state.is_stopped));
        }
        fault::contain("dropping a gauge or a check", || drop(call));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn first_line(error: Error) -> String {
    error.to_string().chars().take_while(|&c| c != '\n').take(MAX_ERROR_CHARS).collect()
}

//! A background thread that does one job again and again.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Dropping it ends the thread, without waiting for it.
pub struct Periodic {
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Periodic {
    /// Starts `job` every `period`, or as soon as its last run has ended.
    pub fn start(
        name: &str,
        period: Duration,
        mut job: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (running, stop) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let mut pause = period;
            while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                job();
                pause = period.saturating_sub(started.elapsed());
            }
        })?;
        Ok(Self { running, thread })
    }

    /// Ends the thread, and waits for a run in progress.
    pub fn stop(self) {
        drop(self.running);
        // The panic hook has reported any panic.
        let _ = self.thread.join();
    }
}

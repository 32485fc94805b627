//! A store's one background thread.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(super) struct Worker {
    /// Dropping it stops the thread.
    running: Sender<()>,
    thread: JoinHandle<()>,
}

impl Worker {
    /// Starts `work` every `period`, or as soon as its last run has ended.
    pub(super) fn start(
        period: Duration,
        mut work: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (running, stop) = mpsc::channel();
        let thread = thread::Builder::new().name("sessions".into()).spawn(move || {
            let mut pause = period;
            while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                work();
                pause = period.saturating_sub(started.elapsed());
            }
        })?;
        Ok(Self { running, thread })
    }

    /// Waits for a run in progress.
    pub(super) fn stop(self) {
        drop(self.running);
        if self.thread.join().is_err() {
            tracing::error!("the session store's thread had stopped after a panic");
        }
    }
}

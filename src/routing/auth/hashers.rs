//! The few threads that hash passwords, and the bounded line in front of them.
//!
//! A hash takes 19 MiB and a core, so it runs on neither an I/O thread nor an executor. The
//! threads start with the first login and end with their owner.

use parking_lot::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

const THREADS: usize = 2;
const LONGEST_LINE: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

struct Job {
    queued: Instant,
    work: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
pub struct Hashers(OnceLock<SyncSender<Job>>);

impl Hashers {
    /// Queues `work`. It is dropped unrun if the line is full, or once it has waited too long.
    pub fn submit(&self, work: impl FnOnce() + Send + 'static) {
        let job = Job { queued: Instant::now(), work: Box::new(work) };
        drop(self.0.get_or_init(start).try_send(job));
    }
}

fn start() -> SyncSender<Job> {
    let (sender, line) = sync_channel(LONGEST_LINE);
    let line = Arc::new(Mutex::new(line));
    for number in 0..THREADS {
        let line = line.clone();
        let thread = thread::Builder::new().name(format!("password-{number}"));
        if let Err(error) = thread.spawn(move || serve(&line)) {
            tracing::error!("cannot start a thread to check passwords: {error}");
        }
    }
    sender
}

fn serve(line: &Mutex<Receiver<Job>>) {
    let next = || line.lock().recv();
    while let Ok(job) = next() {
        if job.queued.elapsed() < LONGEST_WAIT {
            (job.work)();
        }
    }
}

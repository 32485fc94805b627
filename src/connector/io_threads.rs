//! The I/O threads: each is a single-threaded runtime that keeps the connections it is given.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc as blocking};
use std::thread;

use tokio::runtime::{Builder, Handle, LocalOptions};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::handshake::{self, Accepted};
use crate::sys::scheduling;

/// How many disk reads and other blocking calls one I/O thread may have running.
const MAX_BLOCKING_THREADS: usize = 16;

/// The I/O threads. They end when this is dropped.
pub struct IoThreads {
    threads: Vec<IoThread>,
    next: AtomicUsize,
    pub(super) is_scheduled: bool,
}

struct IoThread {
    /// Bounded by the connection limit: each entry holds a permit.
    sender: UnboundedSender<Accepted>,
    connections: Arc<AtomicUsize>,
}

impl IoThreads {
    /// Starts `count` threads, named `NAME-1` and so on. Unless `is_scheduled`, they and their
    /// acceptors stay on the kernel's normal policy.
    pub fn start(name: &str, count: usize, is_scheduled: bool) -> io::Result<Self> {
        let threads = (1..=count).map(|n| IoThread::start(format!("{name}-{n}"), is_scheduled));
        Ok(Self { threads: threads.collect::<io::Result<_>>()?, next: 0.into(), is_scheduled })
    }

    /// How many connections each thread has.
    pub fn connections(&self) -> Vec<usize> {
        self.threads.iter().map(|thread| thread.connections.load(Relaxed)).collect()
    }

    /// Gives a connection to the thread that has fewest, taking turns among equals.
    pub(super) fn assign(&self, accepted: Accepted) {
        let (before, from) =
            self.threads.split_at(self.next.fetch_add(1, Relaxed) % self.threads.len());
        let least = from.iter().chain(before).min_by_key(|thread| thread.connections.load(Relaxed));
        if let Some(thread) = least {
            thread.connections.fetch_add(1, Relaxed);
            let _ = thread.sender.send(accepted);
        }
    }
}

impl IoThread {
    fn start(name: String, is_scheduled: bool) -> io::Result<Self> {
        let (sender, receiver) = unbounded_channel();
        let connections = Arc::new(AtomicUsize::new(0));
        let counter = connections.clone();
        let (report, started) = blocking::channel();
        thread::Builder::new().name(name.clone()).spawn(move || {
            let mut builder = Builder::new_current_thread();
            builder
                .enable_all()
                .max_blocking_threads(MAX_BLOCKING_THREADS)
                .thread_name(name + "-aux");
            // Every other task polled is one that a handler has woken. Replies are then gathered
            // before their HTTP/2 connection next runs, and share one write.
            builder.global_queue_interval(2);
            if is_scheduled {
                builder.on_thread_park(before_sleep).on_thread_start(scheduling::run_in_batches);
            }
            match builder.build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    let _ = report.send(Ok(()));
                    runtime.block_on(serve_connections(receiver, counter));
                    runtime.shutdown_background();
                }
                Err(error) => {
                    let _ = report.send(Err(error));
                }
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { sender, connections })
    }
}

fn before_sleep() {
    scheduling::before_io_thread_sleeps(Handle::current().metrics().worker_total_busy_duration(0));
}

async fn serve_connections(
    mut receiver: UnboundedReceiver<Accepted>,
    connections: Arc<AtomicUsize>,
) {
    while let Some(accepted) = receiver.recv().await {
        let guard = CountGuard(connections.clone());
        tokio::task::spawn_local(async move {
            handshake::serve(accepted).await;
            drop(guard);
        });
    }
}

struct CountGuard(Arc<AtomicUsize>);

impl Drop for CountGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

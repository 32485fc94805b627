//! The cost of handing a task to each kind of executor and hearing back, with no HTTP.
//!
//! `cargo bench --bench handoff` keeps one task in flight, which times a wake-up each way, and
//! then 64 with one wake for each batch, as an I/O thread does.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use quaycat::executor::{Executor, Kinds, Options, Outcome, Rejection, Task};

const BATCHES: [usize; 2] = [1, 64];
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(200);

/// Does nothing, and wakes the submitter when the last of a batch has finished.
struct Countdown {
    left: AtomicUsize,
    submitter: Thread,
}

impl Task for Countdown {
    fn run(&self) {}

    fn finish(&self, _: Outcome) {
        if self.left.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.submitter.unpark();
        }
    }

    fn describe(&self) -> String {
        "countdown".to_owned()
    }
}

/// Nanoseconds for each task that completed in one round.
fn measure(executor: &Executor, batch: usize) -> Result<f64, Rejection> {
    let task = Arc::new(Countdown { left: AtomicUsize::new(0), submitter: thread::current() });
    let (before, start) = (executor.stats().completed, Instant::now());
    while start.elapsed() < ROUND {
        task.left.store(batch, Ordering::Release);
        for _ in 0..batch {
            executor.submit_unwoken(task.clone())?;
        }
        executor.wake();
        while task.left.load(Ordering::Acquire) > 0 {
            thread::park();
        }
    }
    Ok(start.elapsed().as_nanos() as f64 / (executor.stats().completed - before) as f64)
}

fn main() -> Result<(), Box<dyn Error>> {
    let kinds = Kinds::default();
    let mut cases = Vec::new();
    for kind in kinds.names().into_iter().filter_map(|name| kinds.get(name)) {
        for batch in BATCHES {
            let executor = Executor::start(kind.name(), kind.settings(&Options::default())?)?;
            // Not counted: the pool grows to its size.
            measure(&executor, batch)?;
            cases.push((executor, batch, Vec::new()));
        }
    }
    // Interleaved, so that a slow spell of the machine falls on every kind.
    for _ in 0..ROUNDS {
        for (executor, batch, rounds) in &mut cases {
            rounds.push(measure(executor, *batch)?);
        }
    }
    println!("kind     in flight  threads  ns per task (median of {ROUNDS})");
    for (executor, batch, mut rounds) in cases {
        rounds.sort_by(f64::total_cmp);
        let (name, threads) = (executor.name(), executor.stats().largest);
        println!("{name:<8} {batch:>9} {threads:>8} {:>12.0}", rounds[ROUNDS / 2]);
    }
    Ok(())
}

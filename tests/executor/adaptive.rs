//! What only `adaptive` does, on real threads. `simulations` tests its decisions in detail.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{fs, hint, thread};

use quaycat::executor::*;

use crate::rig::*;

fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// More tasks than a new pool runs at once.
fn crowd() -> usize {
    100 + 10 * cores()
}

/// Keeps `count` tasks in the pool until `is_done`.
#[track_caller]
fn keep_busy(pool: &Executor, count: usize, work: fn(), is_done: impl Fn(&Stats) -> bool) {
    eventually(true, || {
        let stats = pool.stats();
        (stats.submitted_count..count).for_each(|_| _ = pool.execute(work).unwrap());
        is_done(&stats)
    });
}

fn compute() {
    (0..200_000).for_each(|round| _ = hint::black_box(round));
}

/// A pool that has found its tasks to compute, and has `crowd()` of them.
fn narrowed(options: Options) -> Executor {
    let pool = start("adaptive", options);
    keep_busy(&pool, crowd(), compute, |stats| stats.queued > 0 && stats.active < 2 * cores() + 2);
    pool
}

#[test]
fn gates_are_sized_by_max_threads() {
    assert_eq!(settings("adaptive", &Options::default()).threads_before_queueing(), 2048);
    assert_eq!(settings("adaptive", &sizes(1, 50, 10)).threads_before_queueing(), 50);
}

#[test]
fn it_widens_for_blocking_and_narrows_for_computing() {
    let (pool, gate) = (narrowed(Options::default()), Gate::default());
    gate.fill(&pool, crowd());
    eventually(vec!["gated".to_owned(); crowd()], || running_tasks(&pool));
    gate.open();
    keep_busy(&pool, crowd(), compute, |stats| stats.queued > 0 && stats.active < 2 * cores() + 2);
    assert!(pool.stats().idle > 0, "threads over the limit are parked, not retired");
    assert!(pool.shutdown(PATIENCE).is_clean());
    assert_eq!(pool.stats().rejected, 0);
}

#[test]
fn a_crowd_meets_at_a_barrier_even_while_draining() {
    let (pool, barrier) = (narrowed(Options::default()), Arc::new(Barrier::new(crowd())));
    for _ in 0..crowd() {
        let barrier = barrier.clone();
        pool.execute(move || _ = barrier.wait()).unwrap();
    }
    assert!(pool.shutdown(PATIENCE).is_clean());
}

#[test]
fn a_task_passes_others_that_never_stop_computing() {
    let (pool, stop) = (narrowed(Options::default()), Arc::new(AtomicBool::new(false)));
    for _ in 0..2 * cores() + 2 {
        let stop = stop.clone();
        let spin = move || {
            while !stop.load(SeqCst) {
                hint::spin_loop();
            }
        };
        pool.execute(spin).unwrap();
    }
    round_trip(&pool);
    stop.store(true, SeqCst);
}

#[test]
fn a_short_queue_widens_it_at_once() {
    for queue in [0, 5] {
        let (pool, gate) = (start("adaptive", sizes(0, crowd(), queue)), Gate::default());
        gate.fill(&pool, crowd() + queue);
        assert_eq!(shape(&pool), format!("{}/{queue}", crowd()));
        assert_eq!(pool.submit(Probe::quick()), Err(Rejection::Saturated));
        gate.open();
    }
}

#[test]
fn min_threads_is_a_floor_on_the_limit() {
    let (pool, gate) = (start("adaptive", unbounded(crowd(), 2 * crowd())), Gate::default());
    gate.fill(&pool, crowd());
    assert_eq!(shape(&pool), format!("{}/0", crowd()));
    gate.open();
}

#[test]
fn a_ticket_tells_of_waiting_only_once_the_queue_stands() {
    let pool = start("adaptive", Options::default());
    let at_rest = 8.max(2 * cores());
    assert!((0..=at_rest).all(|_| !pool.execute(compute).unwrap().is_waiting()));
    keep_busy(&pool, 2000, compute, |stats| {
        let ticket = pool.execute(compute).unwrap();
        pool.cancel(&ticket) && ticket.is_waiting() && stats.submitted_count < stats.max_threads
    });
}

#[test]
fn an_overload_is_shed_from_both_ends_of_the_queue_until_it_passes() {
    let pool = start("adaptive", Options { queue_timeout: Some(PATIENCE), ..unbounded(1, 2) });
    let mut accepted = Vec::new();
    // Ten for each that completes, however slow the machine.
    eventually(true, || {
        let due = 20 + 10 * pool.stats().completed as usize;
        (accepted.len()..due).any(|_| {
            let task = Probe::new("slow", || thread::sleep(Duration::from_millis(4)));
            let refusal = pool.submit(task.clone()).err();
            accepted.extend(refusal.is_none().then_some(task));
            refusal == Some(Rejection::Overloaded)
        })
    });
    let shed = Outcome::Refused(Rejection::Overloaded);
    let shed = accepted.iter().filter(|task| task.outcome() == shed).count() as u64;
    let stats = pool.stats();
    assert!(shed > 0);
    assert_eq!((stats.rejected, stats.completed + shed), (shed + 1, accepted.len() as u64));
    eventually(false, || pool.dump().contains("overloaded"));
    Gate::opened().fill(&pool, 1000);
}

#[test]
fn the_manager_of_an_idle_pool_stops_waking() {
    let pool = Executor::start("dormant", settings("adaptive", &Options::default())).unwrap();
    let gate = Gate::default();
    gate.fill(&pool, crowd());
    eventually(crowd(), || pool.running().len());
    gate.open();
    let threads = fs::read_dir("/proc/self/task").unwrap();
    let manager = (threads.map(|thread| thread.unwrap().path().join("status")))
        .find(|status| fs::read_to_string(status).is_ok_and(|s| s.contains("dormant-manager")))
        .unwrap();
    let switches = || {
        let status = fs::read_to_string(&manager).unwrap();
        status.lines().find(|line| line.starts_with("voluntary_ctxt")).unwrap().to_owned()
    };
    eventually(true, || {
        let before = switches();
        thread::sleep(Duration::from_millis(300));
        switches() == before
    });
}

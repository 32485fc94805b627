//! The rules that only `jetty` has.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use quaycat::executor::{Executor, Options, Outcome, Rejection};

use crate::rig::*;

fn reserving(reserved: usize, options: Options) -> Executor {
    start("jetty", Options { reserved_threads: Some(reserved), ..options })
}

fn try_gated(pool: &Executor, gate: &Gate) -> bool {
    let gate = gate.clone();
    pool.try_execute(move || gate.pass()).is_ok()
}

/// A busy machine can only make threads leave later, so this checks that none leaves too soon.
/// The policy's own test checks the exact counts, on a clock that it sets.
#[test]
fn eviction_is_rate_limited() {
    let (idle_timeout, begun) = (Duration::from_millis(300), Instant::now());
    let options = Options { max_evict_count: Some(3), ..idling(idle_timeout, unbounded(2, 10)) };
    let (pool, gate) = (reserving(0, options), Gate::default());
    gate.fill(&pool, 10);
    settle(&pool);
    gate.open();
    eventually(2, || {
        let threads = pool.stats().threads;
        let evicted = 10 - threads as u32;
        assert!(evicted == 0 || begun.elapsed() >= idle_timeout + idle_timeout / 3 * evicted);
        threads
    });
}

#[test]
fn a_miss_reserves_a_thread_for_next_time() {
    let (pool, gate) = (reserving(1, unbounded(2, 4)), Gate::default());
    assert_eq!([(); 3].map(|()| try_gated(&pool, &gate)), [false, true, false]);
    settle(&pool);
    assert_eq!((pool.running().len(), pool.stats().submitted_count), (1, 1));
    gate.open();
}

#[test]
fn a_miss_gives_the_closure_back() {
    for kind in ["jetty", "tomcat"] {
        let (sender, ran) = std::sync::mpsc::channel();
        let pool = start(kind, unbounded(2, 4));
        let missed = pool.try_execute(move || sender.send(thread::current().id()).unwrap());
        missed.unwrap_err()();
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), [thread::current().id()]);
    }
}

#[test]
fn a_reserved_thread_returns_to_the_reserve() {
    let pool = reserving(1, unbounded(0, 4));
    assert!(!try_gated(&pool, &Gate::opened()));
    for _ in 0..3 {
        assert!(try_gated(&pool, &Gate::opened()));
        quiet(&pool);
    }
    assert_eq!((shape(&pool).as_str(), pool.stats().completed), ("1/0", 3));
}

#[test]
fn the_reserve_makes_the_pool_grow_but_no_task_wait() {
    let (pool, gate) = (reserving(1, sizes(2, 3, 1)), Gate::default());
    assert!(!try_gated(&pool, &gate));
    assert_eq!(trace(&pool, &gate, 5), "2/0 3/0 3/0 3/1 R");
    assert_eq!([(); 2].map(|()| try_gated(&pool, &gate)), [false, false]);
    gate.open();
}

#[test]
fn with_no_reserve_every_try_misses() {
    let pool = reserving(0, unbounded(2, 4));
    assert_eq!([(); 3].map(|()| try_gated(&pool, &Gate::opened())), [false; 3]);
}

#[test]
fn a_stop_interrupts_half_way_and_goes_on_draining() {
    let (pool, gate) = (reserving(0, sizes(1, 1, 1)), Gate::default());
    let tasks = gate.fill(&pool, 2);
    settle(&pool);
    let (begun, deadline) = (Instant::now(), Duration::from_secs(4));
    thread::scope(|scope| {
        let stopping = scope.spawn(|| pool.shutdown(deadline));
        eventually(true, || tasks[0].interrupted.load(SeqCst));
        assert!(begun.elapsed() >= deadline / 2);
        gate.open();
        assert!(stopping.join().unwrap().is_clean());
    });
    assert_eq!(tasks[1].outcome(), Outcome::Completed);
    assert_eq!(pool.execute(|| ()), Err(Rejection::ShutDown));
}

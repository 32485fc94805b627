//! What every kind promises. Each check below runs once for each kind that it applies to.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use quaycat::executor::*;

use crate::rig::*;

macro_rules! suite {
    ($name:ident: $kinds:tt $($check:ident)+) => {
        mod $name { $(suite!(@check $check $kinds);)+ }
    };
    (@check $check:ident [$($kind:ident)+]) => {
        mod $check { $(#[test] fn $kind() { crate::contract::$check(stringify!($kind)) })+ }
    };
}

suite!(every_kind: [tomcat jetty jdk fixed cached limited eager adaptive]
    a_task_submitted_as_a_worker_retires_still_starts
    counts_recover_from_any_mix_of_endings
    a_slot_is_free_before_its_result_is_visible
    a_burst_fills_threads_and_queue_exactly
    a_waiting_task_expires_while_every_worker_is_blocked
    a_cancelled_task_never_runs
    a_rejection_needs_no_pool_thread
    growth_resumes_after_a_failed_spawn
    with_no_worker_a_failed_spawn_refuses_the_task
    with_a_worker_the_task_runs_once
    shutdown_names_a_stuck_thread
    queue_zero_is_direct_hand_off
    shutdown_drains_in_order
    dropping_the_last_handle_drains
    resizing_loses_no_task
    a_shorter_queue_timeout_applies_to_waiting_tasks
    one_wake_starts_a_whole_batch
    a_task_may_panic_anywhere
    workers_are_named_and_keep_the_usual_scheduling
);

suite!(grow_first: [tomcat jetty fixed eager adaptive]
    a_burst_starts_every_thread
    tasks_that_meet_at_a_barrier_all_finish
);

suite!(shrinking: [tomcat jetty jdk cached eager adaptive]
    a_trickle_does_not_keep_the_pool_large
    it_shrinks_to_its_minimum_and_not_too_soon
);

fn a_burst_starts_every_thread(kind: &str) {
    let (pool, gate) = (start(kind, sizes(2, 16, 100)), Gate::default());
    round_trip(&pool);
    gate.fill(&pool, 16);
    eventually(16, || pool.running().len());
    gate.open();
}

fn a_task_submitted_as_a_worker_retires_still_starts(kind: &str) {
    let pool = start(kind, idling(Duration::from_millis(1), sizes(0, 1, 1)));
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..150 {
        round_trip(&pool);
        thread::sleep(Duration::from_micros(random.u64(800..2400)));
    }
}

fn counts_recover_from_any_mix_of_endings(kind: &str) {
    let options = sizes(1, 4, 3);
    let hasty =
        Options { queue_timeout: Some(Duration::from_millis(1)), ..idling(BRIEF, options.clone()) };
    let (pool, failing) = start_failing(kind, hasty);
    let mut random = fastrand::Rng::with_seed(3);
    let (mut accepted, mut cancelled, mut rejected) = (Vec::new(), Vec::new(), 0);
    for step in 0..600 {
        failing.store(step < 100 || random.bool(), SeqCst);
        let task = match random.u8(..4) {
            0 => Probe::panicking(),
            1 => Probe::new("slow", || thread::sleep(Duration::from_millis(3))),
            _ => Probe::quick(),
        };
        match pool.submit(task.clone()) {
            Ok(ticket) if random.u8(..4) == 0 && pool.cancel(&ticket) => cancelled.push(task),
            Ok(_) => accepted.push(task),
            Err(_) => rejected += 1,
        }
        if random.u8(..8) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    }
    failing.store(false, SeqCst);
    let outcomes: Vec<_> = accepted.iter().map(|task| task.outcome()).collect();
    let count = |outcome| outcomes.iter().filter(|seen| **seen == outcome).count() as u64;
    let stats = pool.stats();
    assert_eq!((stats.submitted_count, stats.idle), (0, stats.threads));
    assert_eq!(stats.panicked, count(Outcome::Panicked));
    assert_eq!(stats.completed, count(Outcome::Completed) + stats.panicked);
    assert_eq!(stats.expired, count(Outcome::Refused(Rejection::Expired)));
    assert_eq!(stats.rejected, count(Outcome::Refused(Rejection::NoThread)) + rejected);
    assert_eq!(stats.cancelled, cancelled.len() as u64);
    assert_eq!(stats.queue_wait.counts.iter().sum::<u64>(), stats.completed);
    assert!(cancelled.iter().all(|task| task.runs() == 0 && task.outcomes().is_empty()));

    // Back at one thread, it grows exactly as a pool that has only ever run one task.
    let fresh = start(kind, sizes(1, 1, 3));
    pool.resize(fresh.settings()).unwrap();
    let gate = Gate::default();
    let traces = [&pool, &fresh].map(|pool| {
        round_trip(pool);
        eventually(1, || pool.stats().threads);
        round_trip(pool);
        pool.resize(settings(kind, &options)).unwrap();
        trace(pool, &gate, 8)
    });
    assert_eq!(traces[0], traces[1]);
    gate.open();
}

fn a_slot_is_free_before_its_result_is_visible(kind: &str) {
    let pool = start(kind, sizes(0, 4, 0));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| round_trip(&pool)));
        }
    });
    assert_eq!((pool.stats().completed, pool.stats().rejected), (2000, 0));
}

fn a_burst_fills_threads_and_queue_exactly(kind: &str) {
    for (min, max, queue) in [(0, 1, 1), (2, 8, 5), (4, 4, 20)] {
        let (pool, gate) = (start(kind, sizes(min, max, queue)), Gate::default());
        let tasks = gate.fill(&pool, max + queue);
        assert_eq!(pool.submit(Probe::quick()), Err(Rejection::Saturated));
        assert_eq!(shape(&pool), format!("{max}/{queue}"));
        gate.open();
        assert!(tasks.iter().all(|task| task.outcome() == Outcome::Completed));
    }
}

/// A pool of 2 to 6 threads, all of them started and about to go idle.
fn grown(kind: &str, idle_timeout: Duration) -> Executor {
    let options = Options { max_evict_count: Some(4), ..idling(idle_timeout, sizes(2, 6, 0)) };
    let (pool, gate) = (start(kind, options), Gate::default());
    gate.fill(&pool, 6);
    settle(&pool);
    gate.open();
    quiet(&pool);
    pool
}

fn a_trickle_does_not_keep_the_pool_large(kind: &str) {
    let pool = grown(kind, Duration::from_millis(200));
    eventually(2, || {
        round_trip(&pool);
        pool.stats().threads
    });
}

fn it_shrinks_to_its_minimum_and_not_too_soon(kind: &str) {
    let (begun, idle_timeout) = (Instant::now(), Duration::from_millis(100));
    let pool = grown(kind, idle_timeout);
    eventually(true, || pool.stats().threads < 6);
    assert!(begun.elapsed() >= idle_timeout);
    eventually(2, || pool.stats().threads);
    let shrunk = Instant::now();
    while shrunk.elapsed() < 3 * idle_timeout {
        assert_eq!(pool.stats().threads, 2);
        thread::sleep(Duration::from_millis(5));
    }
}

fn a_waiting_task_expires_while_every_worker_is_blocked(kind: &str) {
    let pool = start(kind, Options { queue_timeout: Some(BRIEF), ..sizes(1, 1, 4) });
    let gate = Gate::default();
    let blocker = &gate.fill(&pool, 1)[0];
    for _ in 0..2 {
        let begun = Instant::now();
        for task in gate.fill(&pool, 3) {
            assert_eq!(task.outcome(), Outcome::Refused(Rejection::Expired));
            assert!(begun.elapsed() >= BRIEF);
        }
    }
    assert_eq!((pool.stats().expired, pool.stats().queued), (6, 0));
    gate.open();
    assert_eq!(blocker.outcome(), Outcome::Completed);
}

fn a_cancelled_task_never_runs(kind: &str) {
    let [pool, other] = [(); 2].map(|()| start(kind, sizes(1, 1, 1)));
    let (gate, left) = (Gate::default(), Probe::quick());
    let running = pool.submit(gate.task("running")).unwrap();
    let waiting = pool.submit(left.clone()).unwrap();
    gate.fill(&other, 2);
    settle(&pool);
    assert_eq!([running.is_waiting(), waiting.is_waiting()], [false, true]);
    assert!(!other.cancel(&waiting), "a ticket is good for one pool only");
    assert_eq!([running, waiting, waiting].map(|t| pool.cancel(&t)), [false, true, false]);
    let successor = &gate.fill(&pool, 1)[0];
    gate.open();
    assert_eq!(successor.outcome(), Outcome::Completed);
    assert_eq!((left.runs(), left.outcomes(), Arc::strong_count(&left)), (0, vec![], 1));
}

fn a_rejection_needs_no_pool_thread(kind: &str) {
    let (pool, gate, extra) = (start(kind, sizes(1, 1, 0)), Gate::default(), Probe::quick());
    gate.fill(&pool, 1);
    assert_eq!(pool.submit(extra.clone()), Err(Rejection::Saturated));
    assert_eq!((pool.stats().rejected, Arc::strong_count(&extra)), (1, 1));
    gate.open();
    assert!(pool.shutdown(PATIENCE).is_clean());
    assert_eq!((extra.runs(), extra.outcomes()), (0, vec![]));
}

/// A pool of up to 3 threads, with one blocked and no more to be had.
fn stunted(kind: &str, gate: &Gate) -> (Executor, Arc<std::sync::atomic::AtomicBool>) {
    let (pool, failing) = start_failing(kind, sizes(0, 3, 0));
    failing.store(false, SeqCst);
    gate.fill(&pool, 1);
    settle(&pool);
    failing.store(true, SeqCst);
    (pool, failing)
}

fn growth_resumes_after_a_failed_spawn(kind: &str) {
    let gate = Gate::default();
    let (pool, failing) = stunted(kind, &gate);
    gate.fill(&pool, 2);
    eventually("1/2".to_owned(), || shape(&pool));
    assert!(pool.stats().failed_spawns >= 2);
    assert_eq!(pool.submit(Probe::quick()), Err(Rejection::Saturated));
    failing.store(false, SeqCst);
    eventually(3, || pool.running().len());
    gate.open();
}

fn with_no_worker_a_failed_spawn_refuses_the_task(kind: &str) {
    let (pool, failing) = start_failing(kind, sizes(0, 2, 4));
    for task in Gate::opened().fill(&pool, 4) {
        assert_eq!(task.outcome(), Outcome::Refused(Rejection::NoThread));
    }
    assert_eq!(shape(&pool), "0/0");
    failing.store(false, SeqCst);
    round_trip(&pool);
}

fn with_a_worker_the_task_runs_once(kind: &str) {
    let gate = Gate::default();
    let (pool, _) = stunted(kind, &gate);
    let task = &gate.fill(&pool, 1)[0];
    eventually(true, || pool.stats().failed_spawns > 0);
    gate.open();
    assert!(pool.shutdown(PATIENCE).is_clean());
    assert_eq!(task.outcome(), Outcome::Completed);
}

fn tasks_that_meet_at_a_barrier_all_finish(kind: &str) {
    for idle in 0..=6 {
        let (pool, gate) = (start(kind, sizes(0, 6, 100)), Gate::default());
        gate.fill(&pool, idle);
        settle(&pool);
        gate.open();
        quiet(&pool);
        let barrier = Arc::new(Barrier::new(6));
        thread::scope(|scope| {
            for _ in 0..6 {
                let (pool, barrier) = (&pool, barrier.clone());
                scope.spawn(move || {
                    let task = Probe::new("meeting", move || _ = barrier.wait());
                    pool.submit(task.clone()).unwrap();
                    assert_eq!(task.outcome(), Outcome::Completed);
                });
            }
        });
    }
}

fn shutdown_names_a_stuck_thread(kind: &str) {
    let (pool, gate) = (start(kind, sizes(1, 1, 1)), Gate::default());
    let tasks = gate.fill(&pool, 2);
    settle(&pool);
    let stopped = pool.shutdown(BRIEF);
    let [stuck] = &stopped.stuck[..] else { panic!("{stopped:?}") };
    assert_eq!((&*stuck.thread, &*stuck.task, stopped.abandoned), ("test-exec-1", "gated", 1));
    assert!(stuck.age >= BRIEF && tasks[0].interrupted.load(SeqCst));
    assert_eq!(tasks[1].outcome(), Outcome::Refused(Rejection::ShutDown));
    gate.open();
    assert!(pool.shutdown(Duration::MAX).is_clean());
    assert_eq!(tasks[0].outcomes(), [Outcome::Completed]);
}

fn queue_zero_is_direct_hand_off(kind: &str) {
    let (pool, gate) = (start(kind, sizes(0, 2, 0)), Gate::default());
    assert_eq!(trace(&pool, &gate, 3), "1/0 2/0 R");
    gate.open();
}

fn shutdown_drains_in_order(kind: &str) {
    let (pool, gate) = (start(kind, unbounded(1, 1)), Gate::default());
    let (sender, order) = mpsc::channel();
    gate.fill(&pool, 1);
    for number in 0..20 {
        let sender = sender.clone();
        pool.execute(move || sender.send(number).unwrap()).unwrap();
    }
    thread::scope(|scope| {
        let stopping = scope.spawn(|| pool.shutdown(PATIENCE));
        eventually(Some(Rejection::ShutDown), || pool.execute(|| ()).err());
        gate.open();
        assert!(stopping.join().unwrap().is_clean());
    });
    assert_eq!(order.try_iter().collect::<Vec<_>>(), (0..20).collect::<Vec<_>>());
    assert_eq!(shape(&pool), "0/0");
}

fn dropping_the_last_handle_drains(kind: &str) {
    let held = Arc::new(());
    let (by_manager, by_reporter) = (held.clone(), held.clone());
    let pool = Executor::builder("test", settings(kind, &sizes(1, 1, 4)))
        .thread_factory(move |_, body| {
            let by_worker = by_manager.clone();
            thread::Builder::new().spawn(move || (body(), by_worker)).map(drop)
        })
        .report_sink(move |_| drop(by_reporter.clone()));
    let gate = Gate::default();
    let tasks = gate.fill(&pool.start().unwrap(), 3);
    gate.open();
    assert!(tasks.iter().all(|task| task.outcome() == Outcome::Completed));
    eventually(1, || Arc::strong_count(&held));
}

fn resizing_loses_no_task(kind: &str) {
    let (pool, first, second) = (start(kind, sizes(1, 1, 8)), Gate::default(), Gate::default());
    let mut tasks = first.fill(&pool, 4);
    tasks.extend(second.fill(&pool, 3));
    pool.resize(settings(kind, &sizes(4, 4, 8))).unwrap();
    eventually(4, || pool.running().len());
    pool.resize(settings(kind, &sizes(1, 2, 0))).unwrap();
    assert_eq!(pool.submit(Probe::quick()), Err(Rejection::Saturated));
    assert_eq!(shape(&pool), "4/3");
    first.open();
    eventually((4, "2/1".to_owned()), || (pool.stats().completed, shape(&pool)));
    second.open();
    assert!(tasks.iter().all(|task| task.outcome() == Outcome::Completed));
    pool.resize(settings(kind, &sizes(1, 1, 0))).unwrap();
    eventually("1/0".to_owned(), || shape(&pool));
    assert_eq!(pool.stats().largest, 4);
}

fn a_shorter_queue_timeout_applies_to_waiting_tasks(kind: &str) {
    let waiting = |timeout| Options { queue_timeout: Some(timeout), ..sizes(1, 1, 1) };
    let (pool, gate) = (start(kind, waiting(10 * PATIENCE)), Gate::default());
    let tasks = gate.fill(&pool, 2);
    pool.resize(settings(kind, &waiting(BRIEF))).unwrap();
    assert_eq!(tasks[1].outcome(), Outcome::Refused(Rejection::Expired));
    gate.open();
}

fn one_wake_starts_a_whole_batch(kind: &str) {
    let (pool, gate) = (start(kind, idling(10 * PATIENCE, sizes(4, 4, 0))), Gate::default());
    Gate::opened().fill(&pool, 4);
    quiet(&pool);
    eventually(4, || pool.dump().lines().filter(|line| line.ends_with(" idle")).count());
    for _ in 0..4 {
        assert!(!pool.submit_unwoken(gate.task("batched")).unwrap().is_waiting());
    }
    assert_eq!(pool.submit_unwoken(Probe::quick()), Err(Rejection::Saturated));
    pool.wake();
    eventually(4, || pool.running().len());
    gate.open();
}

fn a_task_may_panic_anywhere(kind: &str) {
    struct Faulty(Gate);
    struct Payload;
    fn fail() -> ! {
        std::panic::resume_unwind(Box::new(Payload))
    }
    impl Drop for Payload {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    impl Task for Faulty {
        fn run(&self) {
            self.0.pass();
            fail()
        }
        fn finish(&self, _: Outcome) {
            fail()
        }
        fn describe(&self) -> String {
            fail()
        }
    }
    impl Drop for Faulty {
        fn drop(&mut self) {
            fail()
        }
    }
    let (pool, gate) = (start(kind, sizes(1, 1, 1)), Gate::default());
    pool.submit(Arc::new(Faulty(gate.clone()))).unwrap();
    eventually(vec!["(no description)".to_owned()], || running_tasks(&pool));
    gate.open();
    round_trip(&pool);
    assert_eq!((pool.stats().panicked, pool.stats().completed), (1, 2));
}

fn workers_are_named_and_keep_the_usual_scheduling(kind: &str) {
    let (pool, (sender, seen)) = (start(kind, sizes(1, 1, 0)), mpsc::channel());
    let report = move || {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        let policy = stat.split(' ').nth(40).unwrap().parse::<i32>().unwrap();
        sender.send((thread::current().name().unwrap().to_owned(), policy)).unwrap();
    };
    pool.execute(report).unwrap();
    assert_eq!(seen.recv_timeout(PATIENCE), Ok(("test-exec-1".to_owned(), libc::SCHED_OTHER)));
}

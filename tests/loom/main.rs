//! Model checks of the executor's real source. A lost wake-up shows as a deadlock.
//!
//! Each model tries every schedule with up to two preemptions; `LOOM_MAX_PREEMPTIONS` sets more.
#![cfg(feature = "server")]

#[allow(dead_code, unused_imports, reason = "the server uses more of it than the models do")]
#[path = "../../src/executor/mod.rs"]
pub mod executor;
mod sys;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use executor::*;
use sys::sync::{self, Condvar, Mutex};

const NEVER: Duration = Duration::from_secs(3600);

/// A value that is set once, and waited for.
struct Latch<T>(Mutex<Option<T>>, Condvar);

impl<T: Copy> Latch<T> {
    fn new() -> Self {
        Self(Mutex::new(None), Condvar::new())
    }

    fn set(&self, value: T) {
        assert!(self.0.lock().unwrap().replace(value).is_none(), "set twice");
        self.1.notify_all();
    }

    fn wait(&self) -> T {
        let mut value = self.0.lock().unwrap();
        loop {
            match *value {
                Some(value) => return value,
                None => value = self.1.wait(value).unwrap(),
            }
        }
    }
}

struct Probe {
    /// `run` blocks until this other task has finished.
    after: Option<Arc<Probe>>,
    runs: AtomicUsize,
    finishes: AtomicUsize,
    outcome: Latch<Outcome>,
}

impl Probe {
    fn new() -> Arc<Self> {
        Self::after(None)
    }

    fn after(after: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { after, runs: 0.into(), finishes: 0.into(), outcome: Latch::new() })
    }

    /// How often it was run, and how often finished.
    fn calls(&self) -> (usize, usize) {
        (self.runs.load(Relaxed), self.finishes.load(Relaxed))
    }

    fn completes(&self) {
        assert_eq!((self.outcome.wait(), self.calls()), (Outcome::Completed, (1, 1)));
    }
}

impl Task for Probe {
    fn run(&self) {
        self.runs.fetch_add(1, Relaxed);
        if let Some(other) = &self.after {
            other.outcome.wait();
        }
    }

    fn finish(&self, outcome: Outcome) {
        self.finishes.fetch_add(1, Relaxed);
        self.outcome.set(outcome);
    }

    fn describe(&self) -> String {
        String::new()
    }
}

fn settings(kind: &str, min: usize, max: usize, queue: usize) -> Settings {
    let options = Options {
        min_threads: Some(min),
        max_threads: Some(max),
        queue: Some(Queue::Bounded(queue)),
        idle_timeout: Some(Duration::from_secs(1)),
        reserved_threads: Some(0),
        ..Options::default()
    };
    Kinds::default().get(kind).unwrap().settings(&options).unwrap()
}

/// Checks `scenario`, and that the pool then stops with nothing left in it.
fn check_built(
    build: impl Fn() -> Builder + Send + Sync + 'static,
    idle_timeouts: usize,
    scenario: impl Fn(&Executor) + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.check(move || {
        sync::time_out_idle_waits(idle_timeouts);
        let pool = build().start().unwrap();
        scenario(&pool);
        assert!(pool.shutdown(NEVER).is_clean());
        let stats = pool.stats();
        assert_eq!((stats.threads, stats.submitted_count), (0, 0));
    });
}

fn check(settings: Settings, idle_timeouts: usize, scenario: fn(&Executor)) {
    check_built(move || Executor::builder("model", settings.clone()), idle_timeouts, scenario);
}

fn round_trip(pool: &Executor) {
    let task = Probe::new();
    pool.submit(task.clone()).unwrap();
    task.completes();
}

/// Two tasks, of which the first ends only if a second thread runs the other.
fn pair() -> [Arc<Probe>; 2] {
    let second = Probe::new();
    [Probe::after(Some(second.clone())), second]
}

#[test]
fn a_task_starts_as_the_only_worker_frees_its_slot_parks_or_retires() {
    for kind in Kinds::default().names() {
        check(settings(kind, 0, 1, 0), 1, |pool| {
            round_trip(pool);
            round_trip(pool);
        });
    }
}

#[test]
fn a_blocked_task_does_not_hold_up_the_next() {
    check(settings("tomcat", 1, 2, 4), 0, |pool| {
        let tasks = pair();
        tasks.iter().for_each(|task| _ = pool.submit(task.clone()).unwrap());
        tasks[0].completes();
    });
}

#[test]
fn one_wake_reaches_every_task_of_a_batch() {
    check(settings("jetty", 2, 2, 0), 0, |pool| {
        let tasks = pair();
        tasks.iter().for_each(|task| _ = pool.submit_unwoken(task.clone()).unwrap());
        pool.wake();
        tasks[0].completes();
    });
}

#[test]
fn a_worker_does_not_retire_past_a_task_that_woke_nobody() {
    check(settings("tomcat", 0, 1, 0), 1, |pool| {
        round_trip(pool);
        let task = Probe::new();
        pool.submit_unwoken(task.clone()).unwrap();
        pool.wake();
        task.completes();
    });
}

#[test]
fn a_signal_that_crosses_a_timeout_does_no_harm() {
    check(settings("tomcat", 1, 1, 0), 2, |pool| {
        round_trip(pool);
        round_trip(pool);
    });
}

#[test]
fn a_surplus_worker_passes_on_its_wake_up() {
    check(settings("tomcat", 2, 2, 1), 0, |pool| {
        pool.resize(settings("tomcat", 1, 1, 1)).unwrap();
        round_trip(pool);
    });
}

#[test]
fn a_submit_that_races_shutdown_runs_or_is_refused() {
    check(settings("eager", 0, 1, 1), 0, |pool| {
        let (task, other) = (Probe::new(), pool.clone());
        let submitted = task.clone();
        let submitter = loom::thread::spawn(move || other.submit(submitted));
        pool.shutdown(NEVER);
        let at_stop = task.calls();
        let accepted = usize::from(submitter.join().unwrap().is_ok());
        assert_eq!([at_stop, task.calls()], [(accepted, accepted); 2]);
    });
}

#[test]
fn of_two_submits_at_the_cap_one_is_accepted() {
    check(settings("tomcat", 0, 1, 0), 0, |pool| {
        let (gate, other) = (Probe::new(), pool.clone());
        let [first, second] = [(); 2].map(|()| Probe::after(Some(gate.clone())));
        let submitter = loom::thread::spawn(move || other.submit(first).is_ok());
        assert_ne!(pool.submit(second).is_ok(), submitter.join().unwrap());
        gate.finish(Outcome::Completed);
    });
}

#[test]
fn a_task_is_cancelled_or_run_but_not_both() {
    check(settings("tomcat", 1, 1, 1), 0, |pool| {
        let task = Probe::new();
        let ticket = pool.submit(task.clone()).unwrap();
        let runs = usize::from(!pool.cancel(&ticket));
        pool.shutdown(NEVER);
        assert_eq!(task.calls(), (runs, runs));
    });
}

#[test]
fn a_task_expires_or_runs_but_not_both() {
    check(settings("tomcat", 1, 1, 1), 0, |pool| {
        let (ahead, task) = (Probe::new(), Probe::new());
        pool.submit(ahead.clone()).unwrap();
        pool.submit(task.clone()).unwrap();
        sync::advance(pool.settings().queue_timeout);
        pool.shutdown(NEVER);
        ahead.completes();
        let expired = task.outcome.wait() == Outcome::Refused(Rejection::Expired);
        assert_eq!(task.calls(), (usize::from(!expired), 1));
    });
}

#[test]
fn a_sample_that_races_workers_and_shutdown_strands_no_task() {
    check(settings("adaptive", 1, 1, 1), 0, |pool| {
        let tasks = [Probe::new(), Probe::new()];
        tasks.iter().for_each(|task| _ = pool.submit(task.clone()).unwrap());
        sync::advance(Duration::from_millis(1));
        pool.shutdown(NEVER);
        tasks.iter().for_each(|task| task.completes());
    });
}

#[test]
fn a_failed_spawn_strands_no_task() {
    let build = || {
        let spawns = AtomicUsize::new(0);
        Executor::builder("model", settings("tomcat", 0, 2, 0)).thread_factory(move |name, body| {
            match spawns.fetch_add(1, Relaxed) {
                0 => sync::spawn(name, body),
                _ => Err(std::io::ErrorKind::WouldBlock.into()),
            }
        })
    };
    check_built(build, 1, |pool| {
        let tasks = [Probe::new(), Probe::new()];
        tasks.iter().for_each(|task| _ = pool.submit(task.clone()).unwrap());
        for task in tasks {
            let refused = task.outcome.wait() == Outcome::Refused(Rejection::NoThread);
            assert_eq!(task.calls(), (usize::from(!refused), 1));
        }
    });
}

/// Submits a task of `class`, and wakes a thread for it.
fn submit_as(pool: &Executor, task: &Arc<Probe>, class: Class) -> Ticket {
    pool.submit_as(task.clone(), Some(&class), true).unwrap()
}

/// A source that may have one task at a time.
const NARROW: Class = Class {
    group: 0,
    source: Some(Source { id: 1, limit: 1 }),
    tier: Tier::Short,
    is_guaranteed: false,
};

#[test]
fn a_task_that_is_held_back_starts_when_its_share_is_freed() {
    for class in [NARROW, Class { tier: Tier::Long, ..Class::default() }] {
        let build = || Executor::builder("model", settings("tomcat", 0, 2, 1));
        check_built(build, 1, move |pool| {
            let tasks = [Probe::new(), Probe::new()];
            tasks.iter().for_each(|task| _ = submit_as(pool, task, class));
            tasks.iter().for_each(|task| task.completes());
        });
    }
}

#[test]
fn a_task_that_is_held_back_is_cancelled_or_run_but_not_both() {
    check(settings("tomcat", 1, 1, 1), 0, |pool| {
        let (ahead, task) = (Probe::new(), Probe::new());
        submit_as(pool, &ahead, NARROW);
        let runs = usize::from(!pool.cancel(&submit_as(pool, &task, NARROW)));
        pool.shutdown(NEVER);
        assert_eq!(task.calls(), (runs, runs));
    });
}

#[test]
fn cancelling_a_task_passes_its_share_on() {
    check(settings("tomcat", 1, 1, 1), 0, |pool| {
        let (ahead, task) = (Probe::new(), Probe::new());
        let ticket = submit_as(pool, &ahead, NARROW);
        submit_as(pool, &task, NARROW);
        pool.cancel(&ticket);
        task.completes();
    });
}

#[test]
fn a_shutdown_drains_the_tasks_that_are_held_back() {
    check(settings("eager", 0, 1, 1), 0, |pool| {
        let tasks = [Probe::new(), Probe::new()];
        tasks.iter().for_each(|task| _ = submit_as(pool, task, NARROW));
        pool.shutdown(NEVER);
        assert_eq!(tasks.map(|task| task.calls()), [(1, 1); 2]);
    });
}

#[test]
fn a_group_with_no_task_gets_a_thread_when_another_blocks_them_all() {
    check(settings("tomcat", 1, 1, 0), 0, |pool| {
        pool.with_shares(|shares| shares.set_groups(vec![1, 2]));
        let tasks = pair();
        for (group, task) in (1..).zip(&tasks) {
            submit_as(pool, task, Class { group, ..Class::default() });
        }
        tasks[0].completes();
    });
}

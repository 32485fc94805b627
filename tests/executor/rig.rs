//! Gated tasks, and ways to wait for a pool to reach a state.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use quaycat::executor::*;

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const BRIEF: Duration = Duration::from_millis(30);

pub fn sizes(min: usize, max: usize, queue: usize) -> Options {
    Options { queue: Some(Queue::Bounded(queue)), ..unbounded(min, max) }
}

pub fn unbounded(min: usize, max: usize) -> Options {
    Options {
        min_threads: Some(min),
        max_threads: Some(max),
        queue: Some(Queue::Unbounded),
        ..Options::default()
    }
}

pub fn idling(idle_timeout: Duration, options: Options) -> Options {
    Options { idle_timeout: Some(idle_timeout), ..options }
}

pub fn settings(kind: &str, options: &Options) -> Settings {
    Kinds::default().get(kind).unwrap().settings(options).unwrap()
}

pub fn start(kind: &str, options: Options) -> Executor {
    Executor::start("test", settings(kind, &options)).unwrap()
}

/// A pool whose threads fail to start while the flag is set, as it is at first.
pub fn start_failing(kind: &str, options: Options) -> (Executor, Arc<AtomicBool>) {
    let failing = Arc::new(AtomicBool::new(true));
    let fails = failing.clone();
    let builder = Executor::builder("test", settings(kind, &options));
    let builder = builder.thread_factory(move |name, body| match fails.load(SeqCst) {
        true => Err(io::ErrorKind::WouldBlock.into()),
        false => thread::Builder::new().name(name).spawn(body).map(drop),
    });
    (builder.start().unwrap(), failing)
}

#[track_caller]
pub fn eventually<T: PartialEq + Debug>(expected: T, mut read: impl FnMut() -> T) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let value = read();
        if value == expected || Instant::now() > deadline {
            return assert_eq!(value, expected);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Threads and queued tasks, such as `3/1`.
pub fn shape(pool: &Executor) -> String {
    let stats = pool.stats();
    format!("{}/{}", stats.threads, stats.queued)
}

/// Waits until every task that can start has started.
#[track_caller]
pub fn settle(pool: &Executor) {
    eventually(true, || pool.running().len() == pool.stats().active);
}

#[track_caller]
pub fn quiet(pool: &Executor) {
    eventually(0, || pool.stats().submitted_count);
}

/// The shape after each of `count` gated submits, or `R` for a rejection.
pub fn trace(pool: &Executor, gate: &Gate, count: usize) -> String {
    let step = |number| {
        let accepted = pool.submit(gate.task(&format!("{number}")));
        let at_once = shape(pool);
        settle(pool);
        assert_eq!(shape(pool), at_once, "the counts do not depend on settling");
        accepted.map_or("R".to_owned(), |_| at_once)
    };
    (1..=count).map(step).collect::<Vec<_>>().join(" ")
}

pub fn running_tasks(pool: &Executor) -> Vec<String> {
    let mut tasks: Vec<_> = pool.running().into_iter().map(|running| running.task).collect();
    tasks.sort();
    tasks
}

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn opened() -> Self {
        let gate = Self::default();
        gate.open();
        gate
    }

    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn pass(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |open| !*open));
    }

    pub fn task(&self, name: &str) -> Arc<Probe> {
        let gate = self.clone();
        Probe::new(name, move || gate.pass())
    }

    /// Submits `count` gated tasks back to back, all of which must be accepted.
    #[track_caller]
    pub fn fill(&self, pool: &Executor, count: usize) -> Vec<Arc<Probe>> {
        let tasks: Vec<_> = (0..count).map(|_| self.task("gated")).collect();
        for task in &tasks {
            pool.submit(task.clone()).unwrap();
        }
        tasks
    }
}

/// A task that records what is done to it.
pub struct Probe {
    name: String,
    work: Box<dyn Fn() + Send + Sync>,
    runs: AtomicUsize,
    outcomes: Mutex<Vec<Outcome>>,
    finished: Condvar,
    pub interrupted: AtomicBool,
}

impl Probe {
    pub fn new(name: &str, work: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            work: Box::new(work),
            runs: AtomicUsize::new(0),
            outcomes: Mutex::default(),
            finished: Condvar::new(),
            interrupted: AtomicBool::new(false),
        })
    }

    pub fn quick() -> Arc<Self> {
        Self::new("quick", || ())
    }

    pub fn panicking() -> Arc<Self> {
        Self::new("panicking", || std::panic::resume_unwind(Box::new("on purpose")))
    }

    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.outcomes.lock().unwrap().clone()
    }

    /// Waits for its one outcome, and checks that it ran once or, if refused, never.
    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        let outcomes = self.outcomes.lock().unwrap();
        let waited = self.finished.wait_timeout_while(outcomes, PATIENCE, |seen| seen.is_empty());
        let outcomes = waited.unwrap().0.clone();
        assert_eq!(outcomes.len(), 1, "{outcomes:?}");
        assert_eq!(self.runs(), usize::from(!matches!(outcomes[0], Outcome::Refused(_))));
        outcomes[0]
    }
}

impl Task for Probe {
    fn run(&self) {
        self.runs.fetch_add(1, SeqCst);
        (self.work)();
    }

    fn finish(&self, outcome: Outcome) {
        self.outcomes.lock().unwrap().push(outcome);
        self.finished.notify_all();
    }

    fn describe(&self) -> String {
        self.name.clone()
    }

    fn interrupt(&self) {
        self.interrupted.store(true, SeqCst);
    }
}

/// Submits a quick task and waits for it to complete.
#[track_caller]
pub fn round_trip(pool: &Executor) {
    let task = Probe::quick();
    pool.submit(task.clone()).unwrap();
    assert_eq!(task.outcome(), Outcome::Completed);
}

//! Puts one server through one fault, with ordinary requests beside it, and waits for it to rest.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::requests::{HELLO, SMALL_FILE, ask_once, get};
use super::results::{Expected, Results};
use super::{SuiteRun, Usage};
use crate::support::{PATIENCE, Server};

const ORDINARY_INTERVAL: Duration = Duration::from_millis(20);
/// In the full forms, nine ordinary requests in ten are answered within this.
const FAST: Duration = Duration::from_millis(250);

/// What a background client asks for during a fault, on a new connection each time.
#[derive(Clone, Copy, PartialEq)]
pub enum Ordinary {
    /// The workload app's greeting, which needs one of the executor's threads.
    Handler,
    /// A static file, for faults that rightly take every thread.
    File,
    /// A static file, for faults that rightly make a newcomer wait or refuse it.
    Delayed,
}

pub struct FaultRunner<'a> {
    pub suite_run: &'a SuiteRun,
    pub server: &'a Server,
    pub ordinary: Ordinary,
    /// Data that the fault gives the server to keep, such as sessions and cached files.
    pub held_kib: u64,
}

impl<'a> FaultRunner<'a> {
    pub fn new(suite_run: &'a SuiteRun, server: &'a Server, ordinary: Ordinary) -> Self {
        Self { suite_run, server, ordinary, held_kib: 0 }
    }

    /// Runs `fault`, which says what it did, and reports a row.
    pub fn run(self, fault: impl FnOnce(&Results) -> String) {
        let (results, background) = (Results::default(), Results::default());
        self.ask_ordinary(&background);
        let before = Usage::of(self.server);
        let (what, mut ordinary) = thread::scope(|scope| {
            let (ongoing, ended) = mpsc::channel::<()>();
            let (runner, background) = (&self, &background);
            let watcher = scope.spawn(move || {
                let mut times = vec![runner.ask_ordinary(background)];
                while ended.recv_timeout(ORDINARY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    times.push(runner.ask_ordinary(background));
                }
                times
            });
            let what = fault(&results);
            drop(ongoing);
            (what, watcher.join().unwrap())
        });
        ordinary.sort();
        let after = self.await_rest(&before, &results);
        results.require(results.right() + results.refused() > 0, "no request was judged");

        let (mut row, background) = (results.into_row(what), background.into_row(String::new()));
        (row.ordinary, row.usage) = (ordinary, [before, after]);
        row.wrong += background.wrong;
        row.failures.extend(background.failures);
        if self.suite_run.is_full
            && self.ordinary != Ordinary::Delayed
            && row.latency(90) > Some(FAST)
        {
            row.failures.push(format!("over a tenth of ordinary requests took over {FAST:?}"));
        }
        self.suite_run.report(row);
    }

    fn ask_ordinary(&self, results: &Results) -> Duration {
        let (path, expected) = match self.ordinary {
            Ordinary::Handler => ("/bench/hello", Expected::body(HELLO)),
            Ordinary::File => ("/files/small.txt", Expected::body(SMALL_FILE)),
            Ordinary::Delayed => {
                ("/files/small.txt", Expected::body(SMALL_FILE).or_refusal(&[503]))
            }
        };
        let start = Instant::now();
        results.record(&ask_once(self.server, &get(path)), expected);
        start.elapsed()
    }

    fn await_rest(&self, before: &Usage, results: &Results) -> Usage {
        let deadline = Instant::now() + PATIENCE / 2;
        loop {
            let now = Usage::of(self.server);
            let is_at_rest = now.is_at_rest(before, self.held_kib);
            if is_at_rest || Instant::now() > deadline {
                results.require(is_at_rest, format_args!("not at rest: {before:?} became {now:?}"));
                return now;
            }
            thread::sleep(Duration::from_millis(50));
        }
    }
}

/// Runs `work` on this many threads at once, giving each its number.
pub fn at_once(threads: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for number in 0..threads {
            let work = &work;
            scope.spawn(move || work(number));
        }
    });
}

//! Puts one server through one fault, with ordinary requests beside it, and waits for it to rest.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::requests::{HELLO, SMALL_FILE, ask_once, get};
use super::tally::{Expected, Tally};
use super::{Trial, Usage};
use crate::support::{PATIENCE, Server};

const ORDINARY_INTERVAL: Duration = Duration::from_millis(20);
/// In the full forms, nine ordinary requests in ten are answered within this.
const FAST: Duration = Duration::from_millis(250);

/// What a bystander asks for during a fault, on a new connection each time.
#[derive(Clone, Copy, PartialEq)]
pub enum Ordinary {
    /// The workload app's greeting, which needs one of the executor's threads.
    Handler,
    /// A static file, for faults that rightly take every thread.
    File,
    /// A static file, for faults that rightly make a newcomer wait or refuse it.
    Delayed,
}

pub struct Stage<'a> {
    pub trial: &'a Trial,
    pub server: &'a Server,
    pub ordinary: Ordinary,
    /// Data that the fault gives the server to keep, such as sessions and cached files.
    pub held_kib: u64,
}

impl<'a> Stage<'a> {
    pub fn new(trial: &'a Trial, server: &'a Server, ordinary: Ordinary) -> Self {
        Self { trial, server, ordinary, held_kib: 0 }
    }

    /// Runs `fault`, which says what it did, and reports a row.
    pub fn run(self, fault: impl FnOnce(&Tally) -> String) {
        let (tally, bystander) = (Tally::default(), Tally::default());
        self.ask_ordinary(&bystander);
        let before = Usage::of(self.server);
        let (what, mut ordinary) = thread::scope(|scope| {
            let (ongoing, ended) = mpsc::channel::<()>();
            let (stage, bystander) = (&self, &bystander);
            let watcher = scope.spawn(move || {
                let mut times = vec![stage.ask_ordinary(bystander)];
                while ended.recv_timeout(ORDINARY_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    times.push(stage.ask_ordinary(bystander));
                }
                times
            });
            let what = fault(&tally);
            drop(ongoing);
            (what, watcher.join().unwrap())
        });
        ordinary.sort();
        let after = self.await_rest(&before, &tally);
        tally.require(tally.right() + tally.refused() > 0, "no request was judged");

        let (mut row, bystander) = (tally.into_row(what), bystander.into_row(String::new()));
        (row.ordinary, row.usage) = (ordinary, [before, after]);
        row.wrong += bystander.wrong;
        row.failures.extend(bystander.failures);
        if self.trial.is_full && self.ordinary != Ordinary::Delayed && row.latency(90) > Some(FAST)
        {
            row.failures.push(format!("over a tenth of ordinary requests took over {FAST:?}"));
        }
        self.trial.report(row);
    }

    fn ask_ordinary(&self, tally: &Tally) -> Duration {
        let (path, expected) = match self.ordinary {
            Ordinary::Handler => ("/bench/hello", Expected::body(HELLO)),
            Ordinary::File => ("/files/small.txt", Expected::body(SMALL_FILE)),
            Ordinary::Delayed => {
                ("/files/small.txt", Expected::body(SMALL_FILE).or_refusal(&[503]))
            }
        };
        let start = Instant::now();
        tally.judge(&ask_once(self.server, &get(path)), expected);
        start.elapsed()
    }

    fn await_rest(&self, before: &Usage, tally: &Tally) -> Usage {
        let deadline = Instant::now() + PATIENCE / 2;
        loop {
            let now = Usage::of(self.server);
            let is_at_rest = now.is_at_rest(before, self.held_kib);
            if is_at_rest || Instant::now() > deadline {
                tally.require(is_at_rest, format_args!("not at rest: {before:?} became {now:?}"));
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

//! Samples where the threads that have work spend their wall time.
//!
//! Each round finds whether each thread is running or waiting. A waiting thread's stack is known at
//! once. The rounds in which it was running go to the next stack that it gives from a core.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fmt, io, mem, thread};

use serde::{Deserialize, Serialize};

use super::frames::{Symbols, is_idle};
use super::work::{Suspended, Work};
use crate::api::fault::OneLine;
use crate::sys::scheduling::ThreadProbe;
use crate::sys::stack::{Sample, Stack, StackSampler, ThreadId};

/// Not a round number, so that it does not keep step with an app's timers.
const INTERVAL: Duration = Duration::from_millis(23);
/// Past these, new stacks and new paths are counted as [`UNKNOWN`].
const MAX_STACKS: usize = 5000;
const MAX_PATHS: usize = 200;
const UNKNOWN: &str = "[unknown]";

/// It displays as folded stacks.
#[derive(Default, Serialize, Deserialize)]
pub struct Profile {
    pub rounds: u64,
    /// By `EXECUTOR;STATE;outermost frame;...;innermost frame`.
    counts: BTreeMap<String, u64>,
}

impl Profile {
    /// Blocks for `duration`. `work` is called in each round.
    pub fn take(duration: Duration, work: impl Fn() -> Work) -> io::Result<Self> {
        let (mut sampler, mut samples) = (StackSampler::new()?, Samples::default());
        let cpu_time = || ThreadProbe::for_this_thread().cpu_time().unwrap_or_default();
        let started = Instant::now();
        while started.elapsed() < duration {
            let (round, cpu_before) = (Instant::now(), cpu_time());
            samples.add_round(&mut sampler, work());
            // However many threads there are, it takes at most a quarter of a core.
            let period = 4 * cpu_time().saturating_sub(cpu_before);
            thread::sleep(INTERVAL.max(period).saturating_sub(round.elapsed()));
            for (thread, stack) in sampler.running_stacks() {
                samples.add_running(thread, Some(stack));
            }
        }
        drop(sampler);
        Ok(samples.fold())
    }

    /// Adds another process's, scaled to this one's rounds.
    pub fn merge(&mut self, other: Self) {
        let scale = self.rounds as f64 / other.rounds.max(1) as f64;
        for (line, count) in other.counts {
            *self.counts.entry(line).or_default() += ((count as f64 * scale).round() as u64).max(1);
        }
    }

    fn add<'a>(&mut self, parts: impl IntoIterator<Item = &'a str>, count: u64) {
        let parts: Vec<_> = parts.into_iter().map(|part| part.replace(';', ",")).collect();
        *self.counts.entry(parts.join(";")).or_default() += count;
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(line, count)| writeln!(f, "{} {count}", OneLine(line)))
    }
}

#[derive(Default)]
struct Samples {
    rounds: u64,
    /// By executor, state and stack.
    stacks: HashMap<(String, &'static str, Stack), u64>,
    running: HashMap<ThreadId, RunningThread>,
    /// By executor and request.
    suspended: HashMap<(String, String), u64>,
}

#[derive(Default)]
struct RunningThread {
    executor: String,
    /// The rounds that have no stack yet.
    rounds: u64,
    /// The last that it gave from a core.
    last_stack: Option<Stack>,
    /// Where it last waited. One that no tick finds on a core has mostly been waiting for one there.
    woke_at: Stack,
}

impl Samples {
    fn add_round(&mut self, sampler: &mut StackSampler, Work { threads, suspended }: Work) {
        self.rounds += 1;
        let mut seen = HashSet::new();
        for thread in threads.into_iter().filter(|thread| seen.insert(thread.id)) {
            match sampler.sample(thread.id) {
                Sample::Waiting(stack) => {
                    self.running.entry(thread.id).or_default().woke_at = stack.clone();
                    self.add((thread.executor, "waiting", stack), 1);
                }
                Sample::Running => {
                    let running = self.running.entry(thread.id).or_default();
                    running.executor = thread.executor;
                    running.rounds += 1;
                }
                Sample::Gone => {}
            }
        }
        for Suspended { executor, request, count } in suspended {
            let mut key = (executor, request);
            if self.suspended.len() >= MAX_PATHS && !self.suspended.contains_key(&key) {
                key.1 = UNKNOWN.into();
            }
            *self.suspended.entry(key).or_default() += count;
        }
    }

    /// Gives a thread's running rounds to `stack`, or else to its last.
    fn add_running(&mut self, thread: ThreadId, stack: Option<Stack>) {
        let Some(running) = self.running.get_mut(&thread).filter(|it| it.rounds > 0) else {
            return;
        };
        running.last_stack = stack.or(running.last_stack.take());
        let stack = running.last_stack.as_ref().unwrap_or(&running.woke_at).clone();
        let key = (running.executor.clone(), "running", stack);
        let rounds = mem::take(&mut running.rounds);
        self.add(key, rounds);
    }

    fn add(&mut self, mut key: (String, &'static str, Stack), count: u64) {
        if self.stacks.len() >= MAX_STACKS && !self.stacks.contains_key(&key) {
            key.2 = Stack::default();
        }
        *self.stacks.entry(key).or_default() += count;
    }

    fn fold(mut self) -> Profile {
        for thread in Vec::from_iter(self.running.keys().copied()) {
            self.add_running(thread, None);
        }
        let symbols = Symbols::of(self.stacks.keys().map(|(_, _, stack)| stack));
        let mut profile = Profile { rounds: self.rounds, counts: BTreeMap::new() };
        for ((executor, state, stack), count) in &self.stacks {
            let frames = symbols.frames(stack);
            if !is_idle(&frames) {
                let names = frames.iter().rev().map(|frame| frame.function.as_str());
                let names = names.chain(frames.is_empty().then_some(UNKNOWN));
                profile.add([executor.as_str(), state].into_iter().chain(names), *count);
            }
        }
        for ((executor, request), count) in &self.suspended {
            profile.add([executor, "suspended", request], *count);
        }
        profile
    }
}

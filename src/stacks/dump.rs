//! The threads of a process at one moment, with like stacks grouped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use serde::{Deserialize, Serialize};

use super::frames::{Symbols, is_idle};
use super::work::{Suspended, Work, WorkThread};
use crate::api::backtrace::short_path;
use crate::api::fault::OneLine;
use crate::sys::stack::{self, Frame, Sample, Stack, StackSampler, ThreadId};

/// How long a running thread has to get a core and give its stack.
const RUNNING_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default, Serialize, Deserialize)]
pub struct ThreadDump {
    /// Those with work first, and then the largest first.
    pub groups: Vec<Group>,
    pub suspended: Vec<Suspended>,
    /// Why there are no stacks.
    pub error: Option<String>,
}

/// Threads of one executor that are at the same place. It displays as several lines.
#[derive(Serialize, Deserialize)]
pub struct Group {
    /// Longest running first.
    pub threads: Vec<WorkThread>,
    pub is_idle: bool,
    is_running: bool,
    frames: Vec<Frame>,
}

impl ThreadDump {
    /// Of the threads with these names, or else of all but the caller.
    pub fn of_process(Work { mut threads, suspended }: Work, only: Option<&[String]>) -> Self {
        if let Some(names) = only {
            threads.retain(|thread| names.contains(&thread.name));
            return Self::of(threads);
        }
        let mut others = BTreeMap::from_iter(stack::threads().unwrap_or_default());
        threads.iter().for_each(|thread| _ = others.remove(&thread.id));
        let other = |(id, name)| WorkThread { id, name, executor: String::new(), task: None };
        threads.extend(others.into_iter().map(other));
        threads.retain(|thread| thread.id != stack::this_thread());
        Self { suspended, ..Self::of(threads) }
    }

    pub fn of(mut threads: Vec<WorkThread>) -> Self {
        if threads.is_empty() {
            return Self::default();
        }
        let (stacks, error) = match take_stacks(threads.iter().map(|it| it.id).collect()) {
            Ok(stacks) => (stacks, None),
            Err(error) => {
                let none = threads.iter().map(|thread| (thread.id, (true, Stack::default())));
                (none.collect(), Some(error.to_string()))
            }
        };
        let symbols = Symbols::of(stacks.values().map(|(_, stack)| stack));
        threads.sort_by_key(|thread| Reverse(thread.task.as_ref().map(|(_, age)| *age)));
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for thread in threads {
            if let Some((is_running, stack)) = stacks.get(&thread.id) {
                let key = (thread.executor.clone(), *is_running, symbols.frames(stack));
                alike.entry(key).or_default().push(thread);
            }
        }
        let groups = alike.into_iter().map(|((_, is_running, frames), threads)| Group {
            threads,
            is_idle: is_idle(&frames),
            is_running,
            frames: frames.into_iter().cloned().collect(),
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|it| {
            (it.is_idle || it.threads[0].executor.is_empty(), Reverse(it.threads.len()))
        });
        Self { groups, suspended: Vec::new(), error }
    }

    /// The text of the groups that are not idle.
    pub fn busy_groups(&self) -> String {
        let busy = self.groups.iter().filter(|group| !group.is_idle);
        Vec::from_iter(busy.map(Group::to_string)).join("\n")
    }

    /// Its text, in parts that can each be read alone.
    pub fn paragraphs(&self) -> Vec<String> {
        let error = self.error.iter().map(|error| format!("no stacks: {}", OneLine(error)));
        let suspended = self.suspended.iter().map(|Suspended { executor, request, count }| {
            OneLine(format_args!("{count} suspended in {executor}: {request}")).to_string()
        });
        let suspended = Some(Vec::from_iter(suspended).join("\n")).filter(|it| !it.is_empty());
        error.chain(suspended).chain(self.groups.iter().map(Group::to_string)).collect()
    }
}

/// Whether each thread is running, and its stack. One that has ended is left out.
fn take_stacks(mut left: Vec<ThreadId>) -> io::Result<HashMap<ThreadId, (bool, Stack)>> {
    let (mut sampler, mut stacks) = (StackSampler::new()?, HashMap::new());
    let started = Instant::now();
    loop {
        left.retain(|thread| match sampler.sample(*thread) {
            Sample::Waiting(stack) => {
                stacks.insert(*thread, (false, stack));
                false
            }
            Sample::Running => true,
            Sample::Gone => false,
        });
        if left.is_empty() || started.elapsed() >= RUNNING_TIMEOUT {
            stacks.extend(left.into_iter().map(|thread| (thread, (true, Stack::default()))));
            return Ok(stacks);
        }
        thread::sleep(POLL_INTERVAL);
        for (thread, stack) in sampler.running_stacks() {
            stacks.entry(thread).or_insert((true, stack));
        }
        left.retain(|thread| !stacks.contains_key(thread));
    }
}

impl Group {
    /// A line for each frame, innermost first.
    pub fn stack(&self) -> String {
        let lines = self.frames.iter().map(|Frame { function, place }| match place {
            Some((file, line)) => format!("at {function} ({}:{line})", short_path(file)),
            None => format!("at {function}"),
        });
        let lines: Vec<_> = lines.map(|line| OneLine(line).to_string()).collect();
        if lines.is_empty() { "(no stack was taken)".into() } else { lines.join("\n") }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.threads.len();
        write!(f, "{count} thread{}", if count == 1 { "" } else { "s" })?;
        if let Some(thread) = self.threads.first().filter(|it| !it.executor.is_empty()) {
            write!(f, " of {}", OneLine(&thread.executor))?;
        }
        let state = if self.is_running { "running" } else { "waiting" };
        write!(f, ", {}", if self.is_idle { "idle" } else { state })?;
        let mut taskless = Vec::new();
        for WorkThread { name, task, .. } in &self.threads {
            match task.as_ref().filter(|_| !self.is_idle) {
                Some((task, age)) => {
                    write!(f, "\n  {}", OneLine(format_args!("{name} for {age:.1?}: {task}")))?;
                }
                None => taskless.push(name.as_str()),
            }
        }
        for names in taskless.chunks(6) {
            write!(f, "\n  {}", OneLine(names.join(", ")))?;
        }
        self.stack().lines().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

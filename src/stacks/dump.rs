//! The threads of a process at one moment, with like stacks grouped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::{Deserialize, Serialize};

use super::frames::{Symbols, is_idle};
use super::work::{Suspended, Work, WorkThread};
use crate::api::backtrace::short_path;
use crate::api::fault::OneLine;
use crate::sys::stack::{self, Frame, Sample, Stack, StackSampler, ThreadId};

/// How long a running thread has to get a core and give its stack.
const RUNNING_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const THREADS_IN_PARAGRAPH: usize = 100;
/// How many of a group's threads a warning names.
const REPORTED_THREADS: usize = 20;
/// Of a thread and its request, whose path the client chose.
const MAX_LINE: usize = 400;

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

    /// The text of the groups that are not idle, with their oldest requests.
    pub fn busy_groups(&self) -> String {
        let busy = self.groups.iter().filter(|group| !group.is_idle);
        Vec::from_iter(busy.map(|group| group.head(REPORTED_THREADS))).join("\n")
    }

    /// Its text, in parts that can each be read alone.
    pub fn paragraphs(&self) -> Vec<String> {
        let error = self.error.iter().map(|error| format!("no stacks: {}", OneLine(error)));
        let suspended = self.suspended.iter().map(|Suspended { executor, request, count }| {
            OneLine(format_args!("{count} suspended in {executor}: {request}")).to_string()
        });
        let suspended = Some(Vec::from_iter(suspended).join("\n")).filter(|it| !it.is_empty());
        error.chain(suspended).chain(self.groups.iter().flat_map(Group::paragraphs)).collect()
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

    /// The head with its stack, and then the rest of its threads. A field of the log is cut at
    /// 64 KiB, so no part has many.
    fn paragraphs(&self) -> impl Iterator<Item = String> {
        let rest = self.threads.chunks(THREADS_IN_PARAGRAPH).skip(1);
        let rest = rest.map(|threads| format!("more of that group{}", self.list(threads)));
        [self.head(THREADS_IN_PARAGRAPH)].into_iter().chain(rest)
    }

    /// Its title, up to `most` of its threads, and its stack.
    fn head(&self, most: usize) -> String {
        let count = self.threads.len();
        let mut text = format!("{count} thread{}", if count == 1 { "" } else { "s" });
        if let Some(thread) = self.threads.first().filter(|it| !it.executor.is_empty()) {
            text += &format!(" of {}", OneLine(&thread.executor));
        }
        let state = if self.is_running { "running" } else { "waiting" };
        text += &format!(", {}", if self.is_idle { "idle" } else { state });
        text += &self.list(&self.threads[..count.min(most)]);
        if count > most {
            text += &format!("\n  and {} more", count - most);
        }
        self.stack().lines().fold(text, |text, line| text + "\n    " + line)
    }

    fn list(&self, threads: &[WorkThread]) -> String {
        let (mut lines, mut taskless) = (Vec::new(), Vec::new());
        for WorkThread { name, task, .. } in threads {
            match task.as_ref().filter(|_| !self.is_idle) {
                Some((task, age)) => lines.push(format!("{name} for {age:.1?}: {task}")),
                None => taskless.push(name.as_str()),
            }
        }
        lines.extend(taskless.chunks(6).map(|names| names.join(", ")));
        let cut = |line: &String| OneLine(&line[..line.floor_char_boundary(MAX_LINE)]).to_string();
        lines.iter().map(|line| format!("\n  {}", cut(line))).collect()
    }
}

//! Says whether a thread is running or waiting, and where.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use super::timer::CpuTimer;
use super::unwind::{Registers, Stack, Unwinder};
use crate::sys::ThreadProbe;

/// A waiting thread's stack is read in pieces of this size, up to the limit.
const PIECE: usize = 16 << 10;
const MAX_STACK_BYTES: usize = 8 << 20;
/// A thread that moves this often while it is read counts as running.
const ATTEMPTS: usize = 3;

/// The kernel's number for a thread.
pub type ThreadId = i32;

pub fn this_thread() -> ThreadId {
    rustix::thread::gettid().as_raw_pid()
}

/// Every thread, with the kernel's name for it, which has at most 15 bytes.
pub fn threads() -> io::Result<Vec<(ThreadId, String)>> {
    let threads = fs::read_dir("/proc/self/task")?.flatten().filter_map(|entry| {
        let name = fs::read(entry.path().join("comm")).ok()?;
        let id = entry.file_name().to_str()?.parse().ok()?;
        Some((id, String::from_utf8_lossy(&name).trim_end().to_owned()))
    });
    Ok(threads.collect())
}

pub enum Sample {
    Waiting(Stack),
    /// It has a core or waits for one. [`StackSampler::running_stacks`] gives its stack later.
    Running,
    Gone,
}

/// All that it holds is freed on drop.
pub struct StackSampler {
    memory: Arc<File>,
    unwinder: Unwinder,
    timers: HashMap<ThreadId, CpuTimer>,
    /// Each thread's last stack, which holds for as long as its CPU time stands.
    waiting: HashMap<ThreadId, (Duration, Stack)>,
}

impl StackSampler {
    pub fn new() -> io::Result<Self> {
        if cfg!(not(target_arch = "x86_64")) {
            return Err(io::Error::other("stacks can be taken only on x86-64"));
        }
        let memory = Arc::new(File::open("/proc/self/mem").map_err(|error| {
            io::Error::new(error.kind(), format!("cannot open /proc/self/mem: {error}"))
        })?);
        let unwinder = Unwinder::new(memory.clone())?;
        Ok(Self { memory, unwinder, timers: HashMap::new(), waiting: HashMap::new() })
    }

    /// It does not wait for the thread.
    pub fn sample(&mut self, thread: ThreadId) -> Sample {
        let Some(probe) = ThreadProbe::of(thread) else { return Sample::Gone };
        for _ in 0..ATTEMPTS {
            let before = probe.cpu_time();
            let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall"));
            let (Some(before), Ok(call)) = (before, call) else {
                // With no descriptor to spare, it is still listed.
                let is_alive = probe.cpu_time().is_some();
                return if is_alive { Sample::Waiting(Stack::default()) } else { Sample::Gone };
            };
            let Some(registers) = waiting_at(&call) else { break };
            let stack = match self.waiting.get(&thread) {
                Some((time, stack)) if *time == before => stack.clone(),
                _ => self.unwind_in_place(registers),
            };
            if probe.cpu_time() == Some(before) {
                self.waiting.insert(thread, (before, stack.clone()));
                return Sample::Waiting(stack);
            }
        }
        if !self.timers.contains_key(&thread) {
            let timer = CpuTimer::start(thread, probe.clock(), self.memory.clone());
            self.timers.extend(timer.map(|timer| (thread, timer)));
        }
        Sample::Running
    }

    /// The stacks of those threads that were found running, and have had a core since.
    pub fn running_stacks(&mut self) -> Vec<(ThreadId, Stack)> {
        let mut stacks = Vec::new();
        self.timers.retain(|thread, timer| {
            let Some(copy) = timer.copy() else { return true };
            let word = |at: u64| word_at(&copy.bytes, at.checked_sub(copy.registers.sp)? as usize);
            stacks.push((*thread, self.unwinder.unwind(copy.registers, word)));
            false
        });
        stacks
    }

    fn unwind_in_place(&mut self, registers: Registers) -> Stack {
        let mut bytes = Vec::new();
        self.unwinder.unwind(registers, |address| {
            let offset = address.checked_sub(registers.sp)? as usize;
            let have = bytes.len();
            if offset < MAX_STACK_BYTES && offset + 8 > have {
                bytes.resize(offset + PIECE, 0);
                let read = self.memory.read_at(&mut bytes[have..], registers.sp + have as u64);
                bytes.truncate(have + read.unwrap_or(0));
            }
            word_at(&bytes, offset)
        })
    }
}

/// The line is `running`, or else it ends with the stack pointer and the program counter.
fn waiting_at(call: &str) -> Option<Registers> {
    let mut fields = call.split_whitespace().rev();
    let mut next = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
    Some(Registers { pc: next()?, sp: next()?, bp: None })
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

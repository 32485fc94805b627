//! Takes the stacks of this process's other threads, on x86-64. None is stopped, and no system call
//! of theirs is interrupted.
//!
//! - A thread that waits is not touched. The kernel gives its stack pointer, and its stack is read
//!   where it lies. That is thrown away if the thread's CPU clock shows that it ran meanwhile.
//! - A thread that runs copies its own stack, in a signal handler. `timer.rs` says why that signal
//!   never finds it in a system call.
//!
//! All memory is read through `/proc/self/mem`, where a bad address is an error and not a fault.
//! Neither the dynamic linker nor the C library's unwinder is called for them, since both take locks.

mod modules;
mod sampler;
mod symbols;
mod timer;
mod unwind;

pub(crate) use sampler::{Sample, StackSampler, ThreadId, this_thread, threads};
pub(crate) use symbols::{Frame, describe_own_stack, symbolize};
pub(crate) use unwind::Stack;

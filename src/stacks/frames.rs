//! Names the frames of stacks, and tells an idle thread by them.

use std::collections::HashMap;

use crate::api::backtrace::is_noise;
use crate::sys::stack::{Frame, Stack, symbolize};

/// The frames at each address of some stacks.
pub(super) struct Symbols(HashMap<u64, Vec<Frame>>);

impl Symbols {
    pub fn of<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Self {
        Self(symbolize(&stacks.flat_map(|stack| stack.iter().copied()).collect()))
    }

    /// Those that are worth showing, innermost first.
    pub fn frames(&self, stack: &Stack) -> Vec<&Frame> {
        let all = stack.iter().filter_map(|address| self.0.get(address)).flatten();
        let mut frames: Vec<_> = all.filter(|frame| !is_noise(&frame.function)).collect();
        // The C library starts every thread, and a runtime has several ways to reach one task.
        let starters: &[_] =
            if is_idle(&frames) { &["[libc"] } else { &["[libc", "tokio::runtime::"] };
        let is_starter = |frame: &mut &Frame| {
            starters.iter().any(|it| frame.function.trim_start_matches('<').starts_with(it))
        };
        while frames.len() > 1 && frames.pop_if(is_starter).is_some() {}
        frames
    }
}

/// Whether a worker's loop is nearer the top of the stack than any task. Only the stack can say:
/// tokio does not, and an executor's task may end before its thread is sampled.
pub(super) fn is_idle(frames: &[&Frame]) -> bool {
    const IS_LOOP: [(&str, bool); 6] = [
        ("tokio::runtime::scheduler::multi_thread::worker::Context", true),
        ("tokio::runtime::blocking::pool::Inner", true),
        ("tokio::runtime::task::", false),
        ("quaycat::executor::pool::Pool::run_worker", true),
        ("quaycat::apps::", false),
        ("quaycat::api::", false),
    ];
    let nearest = frames.iter().find_map(|frame| {
        let function = frame.function.replace(['<', '>'], "");
        IS_LOOP.iter().find(|(prefix, _)| function.starts_with(prefix))
    });
    nearest.is_some_and(|(_, is_loop)| *is_loop)
}

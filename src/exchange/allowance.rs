//! The part of an executor that one app, or one HTTP/2 connection, may use.

use super::Gate;

/// How many of an executor's threads one party may have, and how many of those may be tied to a
/// client's pace. The difference is always left for requests that cannot stall.
pub struct Allowance {
    /// Passed by every request.
    pub running: Gate,
    /// Passed by a request whose body or reply streams.
    pub streaming: Gate,
}

impl Allowance {
    /// Allows `threads`, with `longest_line` requests waiting at each gate.
    pub fn new(threads: usize, longest_line: usize) -> Self {
        Self {
            running: Gate::new(threads, longest_line),
            streaming: Gate::new(most_of(threads), longest_line),
        }
    }

    /// Changes the limits, with the passes that are out still counting.
    pub fn resize(&self, threads: usize, longest_line: usize) {
        self.running.resize(threads, longest_line);
        self.streaming.resize(most_of(threads), longest_line);
    }
}

/// Three quarters, leaving at least one over where there are two or more.
pub fn most_of(threads: usize) -> usize {
    (threads - threads.div_ceil(4)).max(1)
}

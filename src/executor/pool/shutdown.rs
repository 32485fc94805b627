//! Stopping in stages: refuse new tasks, drain, interrupt, then give up on what is left.

use std::time::{Duration, Instant};

use super::state::Refused;
use super::{Pool, Wake};
use crate::executor::task::contain;
use crate::executor::{Rejection, Stopped};
use crate::sys::sync;

impl Pool {
    /// Refuses new tasks. The workers drain the backlog and leave.
    pub(in crate::executor) fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        let needed = state.submitted();
        state.forgo_threads_above(needed);
        self.unlock_and_wake_all(state);
    }

    pub(in crate::executor) fn shutdown(&self, deadline: Duration) -> Stopped {
        let start = sync::now();
        self.close();
        let patience = self.lock().ask(|policy, _| policy.interrupt_after(deadline));
        if patience < deadline {
            self.await_stop(start + patience);
            self.interrupt();
        }
        self.await_stop(start + deadline);

        let mut state = self.lock();
        let refused = state.refuse_backlog(Rejection::ShutDown);
        self.unlock(state, Wake::Nobody);
        let stopped = Stopped { stuck: self.running(), abandoned: refused.len() };
        refused.into_iter().for_each(Refused::finish);
        self.interrupt();
        stopped
    }

    fn await_stop(&self, deadline: Instant) {
        let mut state = self.lock();
        while !state.stopped && sync::now() < deadline {
            state = sync::wait_until(&self.stopped, state, Some(deadline));
        }
    }

    fn interrupt(&self) {
        let busy = self.lock().busy();
        for busy in busy {
            contain(move || busy.task.interrupt());
        }
    }
}

//! The keeper thread: it starts workers, refuses tasks that have waited too long, and samples.
//!
//! Submitters may be I/O threads, and every worker may be blocked, so neither can do these. The
//! keeper sleeps until it is called or a deadline comes, and is the last to leave a closed pool.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::{Refused, State};
use super::{Pool, ThreadFactory, Wake};
use crate::executor::Rejection;
use crate::executor::task::contain;
use crate::sys::sync;

/// How long after a failed spawn the pool tries again, if no new task makes it try sooner.
const RETRY_DELAY: Duration = Duration::from_millis(250);

impl Pool {
    pub(in crate::executor) fn keep(self: &Arc<Self>, factory: &ThreadFactory) {
        let mut started = 0_u64;
        let mut retry_at: Option<Instant> = None;
        let mut stranded = Vec::new();
        let mut state = self.lock();
        loop {
            state.advance(sync::now());
            let sampled = state.next_sample().is_some_and(|due| due <= state.now);
            if sampled {
                state = self.sample(state);
            }
            if retry_at.take_if(|at| *at <= state.now).is_some() || (sampled && retry_at.is_none())
            {
                state.top_up();
            }
            // Whatever made a task wait, such as a resize or a failed spawn, it is watched.
            if state.waiting() > 0 && state.next_sample().is_none() {
                state.press();
            }
            let mut refused = state.shed();
            refused.append(&mut state.expire());
            refused.append(&mut stranded);
            let spawn = state.unstarted > 0;
            state.unstarted -= usize::from(spawn);
            state.call_keeper = false;

            if sampled || spawn || !refused.is_empty() || state.alerts.call_reporter {
                // A limit that has risen lets parked workers start tasks.
                self.unlock(state, if sampled { Wake::Worker } else { Wake::Nobody });
                refused.into_iter().for_each(Refused::finish);
                let spawned = spawn.then(|| self.spawn_worker(factory, started + 1));
                state = self.lock_now();
                match spawned {
                    Some(Ok(())) => started += 1,
                    Some(Err(error)) => {
                        retry_at.get_or_insert(state.now + RETRY_DELAY);
                        stranded = state.spawn_failed(error);
                    }
                    None => {}
                }
            } else if state.closed && state.threads == 0 && state.roster.is_empty() {
                state.stopped = true;
                drop(state);
                self.alerts.notify_one();
                return self.stopped.notify_all();
            } else {
                let alarm =
                    [state.expiry_check, retry_at, state.next_sample()].into_iter().flatten().min();
                state = sync::wait_until(&self.chores, state, alarm);
            }
        }
    }

    fn spawn_worker(self: &Arc<Self>, factory: &ThreadFactory, number: u64) -> io::Result<()> {
        let name = format!("{}-exec-{number}", self.name);
        let (pool, own_name) = (self.clone(), Arc::from(name.as_str()));
        contain(|| factory(name, Box::new(move || pool.work(own_name))))
            .unwrap_or_else(|| Err(io::Error::other("the thread factory panicked")))
    }
}

impl State {
    /// Takes out the waiting tasks that are past their deadline, and sets the next check.
    fn expire(&mut self) -> Vec<Refused> {
        let mut expired = Vec::new();
        // A check that is not due stays set even if nothing waits, or else a queue that keeps
        // emptying would call the keeper for every task.
        self.expiry_check.take_if(|at| *at <= self.now);
        while let Some((id, admitted)) = self.backlog.oldest_of_last(self.waiting()) {
            let deadline = admitted + self.settings.queue_timeout;
            if deadline > self.now {
                self.expiry_check = Some(deadline);
                break;
            }
            let job = self.backlog.remove(id);
            expired.extend(job.map(|job| self.refuse(job, Rejection::Expired)));
        }
        expired
    }

    /// Uncounts the thread. If it was the only one, gives the tasks that nobody is left to run.
    fn spawn_failed(&mut self, error: io::Error) -> Vec<Refused> {
        self.remove_thread();
        self.totals.failed_spawns += 1;
        self.alerts.spawn_failed(error.to_string());
        match self.threads {
            0 => self.refuse_backlog(Rejection::NoThread),
            _ => Vec::new(),
        }
    }
}

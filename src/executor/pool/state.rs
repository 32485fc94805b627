//! Everything under the pool's lock, and the one place where tasks and threads are counted.
//!
//! A thread counts from the moment it is asked for, and a task until its slot is free. Policies
//! decide from these counts alone, so their decisions do not depend on who has woken up yet.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::alerts::Alerts;
use super::backlog::{Backlog, Job, Lane};
use super::roster::{Moment, Roster};
use super::watch::{UNLIMITED, Watch};
use crate::executor::governor::Verdict;
use crate::executor::{Admission, Claim, Load, Outcome, Policy, Rejection, Settings, Stats, Task};

pub(super) struct State {
    pub(super) settings: Settings,
    policy: Box<dyn Policy>,
    pub(super) backlog: Backlog,
    pub(super) roster: Roster,
    pub(super) alerts: Alerts,
    /// Only an `adaptive` pool has one, and a verdict other than `UNLIMITED`.
    pub(super) watch: Option<Watch>,
    pub(super) verdict: Verdict,
    pub(super) now: Instant,
    /// Includes those that have not started yet.
    pub(super) threads: usize,
    /// Threads counted, that the keeper has yet to start.
    pub(super) unstarted: usize,
    running: usize,
    /// Only the totals are kept up to date here. No policy reads them.
    pub(super) totals: Stats,
    /// When the keeper will next look for expired tasks. Never after a waiting task's deadline,
    /// unless the keeper has been called.
    pub(super) expiry_check: Option<Instant>,
    /// Set to have the keeper woken on unlocking.
    pub(super) call_keeper: bool,
    /// As of the last turn of a worker.
    pub(super) are_cores_held: bool,
    pub(super) closed: bool,
    /// Closed, and every task and worker has ended.
    pub(super) stopped: bool,
}

impl State {
    pub(super) fn new(settings: Settings, report_interval: Duration, now: Instant) -> Self {
        let mut state = Self {
            policy: settings.kind.policy(),
            watch: settings.kind.is_governed.then(|| Watch::new(now)),
            verdict: UNLIMITED,
            settings,
            backlog: Backlog::default(),
            roster: Roster::default(),
            alerts: Alerts::new(report_interval, now),
            now,
            threads: 0,
            unstarted: 0,
            running: 0,
            totals: Stats::default(),
            expiry_check: None,
            call_keeper: false,
            are_cores_held: false,
            closed: false,
            stopped: false,
        };
        state.restart_watch();
        state.top_up();
        state
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { time: self.now, turnover: self.backlog.ever_added() + self.totals.completed }
    }

    pub(super) fn submitted(&self) -> usize {
        self.running + self.backlog.len()
    }

    /// Tasks that no thread is coming for.
    pub(super) fn waiting(&self) -> usize {
        let submitted = self.submitted();
        submitted.saturating_sub(self.threads.min(self.limit(submitted)).max(self.running))
    }

    /// How many of `submitted` tasks may run at once, if there are threads for them. Never 0.
    fn limit(&self, submitted: usize) -> usize {
        match self.verdict {
            Verdict { is_firm: true, limit, .. } => limit,
            Verdict { limit, .. } => {
                limit.max(submitted.saturating_sub(self.settings.queue.capacity()))
            }
        }
    }

    pub(super) fn can_start_task(&self) -> bool {
        !self.backlog.is_empty() && self.running < self.limit(self.submitted())
    }

    /// How many workers should be on their way to the backlog. One is enough for short tasks. Many
    /// running at once are blocking, and a single chain of wake-ups would hold the next ones back.
    /// While computing threads hold the cores, two race, as either may be kept waiting.
    pub(super) fn wake_ups_wanted(&self) -> usize {
        const RUNNING_FOR_EACH_MORE: usize = 16;
        const MOST: usize = 4;
        let wanted = (1 + self.running / RUNNING_FOR_EACH_MORE).min(MOST).min(self.backlog.len());
        let least = if self.are_cores_held { 2 } else { 0 };
        if self.can_start_task() { wanted.max(least) } else { 0 }
    }

    /// Puts a question to the policy.
    pub(super) fn ask<T>(&mut self, question: impl FnOnce(&mut dyn Policy, &Load) -> T) -> T {
        let load = Load {
            settings: &self.settings,
            threads: self.threads,
            submitted: self.submitted(),
            now: self.now,
        };
        question(&mut *self.policy, &load)
    }

    /// Decides on a new task. If it is admitted, the caller must enqueue it.
    pub(super) fn admit(&mut self) -> Result<Lane, Rejection> {
        if self.closed {
            return Err(self.count_refusal(Rejection::ShutDown));
        }
        if self.verdict.most_waiting.is_some_and(|most| self.waiting() >= most) {
            return Err(self.count_refusal(Rejection::Overloaded));
        }
        let admission = self.ask(|policy, load| policy.admit(load));
        if admission == Admission::Reject {
            return Err(self.count_refusal(Rejection::Saturated));
        }
        // Holds for any policy, and while the threads that a policy asks for fail to start.
        let most_threads = self.settings.max_threads.max(self.threads);
        if self.submitted() >= most_threads.saturating_add(self.settings.queue.capacity()) {
            self.policy.task_ended();
            return Err(self.count_refusal(Rejection::Saturated));
        }
        let overtakes = self.waiting() > 0;
        let grew = (admission == Admission::Grow || self.threads == 0)
            && self.threads < self.limit(self.submitted() + 1)
            && self.add_thread();
        Ok(if grew && overtakes { Lane::Ahead } else { Lane::InTurn })
    }

    /// Whether a task can start at once on a reserved thread. If so, the caller must enqueue it.
    pub(super) fn claim_reserved(&mut self) -> bool {
        if self.closed {
            return false;
        }
        match self.ask(|policy, load| policy.claim_reserved(load)) {
            Claim::Granted if self.submitted() < self.threads => return true,
            Claim::Granted => self.policy.task_ended(),
            Claim::Declined => {}
            Claim::DeclinedAndGrow => _ = self.add_thread(),
        }
        false
    }

    /// Gives the task's id, and whether it has to wait for a thread.
    pub(super) fn enqueue(&mut self, task: Arc<dyn Task>, lane: Lane) -> (u64, bool) {
        let id = self.backlog.push(task, lane, self.now);
        if lane != Lane::InTurn || self.waiting() == 0 {
            return (id, false);
        }
        self.press();
        if self.expiry_check.is_none() {
            self.expiry_check = Some(self.now + self.settings.queue_timeout);
            self.call_keeper = true;
        }
        let is_brief = self.watch.as_ref().is_some_and(|watch| !watch.is_standing)
            && self.submitted() <= self.settings.max_threads;
        (id, !is_brief)
    }

    pub(super) fn start_task(&mut self) -> Option<Job> {
        if !self.can_start_task() {
            return None;
        }
        let job = self.backlog.pop()?;
        self.running += 1;
        self.totals.queue_wait.record(self.now - job.admitted);
        Some(job)
    }

    pub(super) fn end_task(&mut self, lane: Lane, outcome: Outcome) {
        self.running -= 1;
        self.totals.completed += 1;
        self.totals.panicked += u64::from(outcome == Outcome::Panicked);
        self.policy.task_ended();
        if lane == Lane::Reserved {
            self.ask(|policy, load| policy.return_reserved(load));
        }
    }

    pub(super) fn cancel(&mut self, id: u64) -> Option<Arc<dyn Task>> {
        let job = self.backlog.remove(id)?;
        self.totals.cancelled += 1;
        self.policy.task_ended();
        Some(job.task)
    }

    /// Counts out a job taken from the backlog. The caller must finish it, after unlocking.
    pub(super) fn refuse(&mut self, job: Job, rejection: Rejection) -> Refused {
        self.policy.task_ended();
        Refused(job.task, self.count_refusal(rejection))
    }

    pub(super) fn refuse_backlog(&mut self, rejection: Rejection) -> Vec<Refused> {
        std::iter::from_fn(|| self.backlog.pop().map(|job| self.refuse(job, rejection))).collect()
    }

    #[cold]
    fn count_refusal(&mut self, rejection: Rejection) -> Rejection {
        match rejection {
            Rejection::Expired => self.totals.expired += 1,
            _ => self.totals.rejected += 1,
        }
        if rejection != Rejection::ShutDown {
            self.alerts.refused(self.now);
        }
        rejection
    }

    /// Counts a thread for the keeper to start, unless the pool is at its maximum.
    fn add_thread(&mut self) -> bool {
        if self.threads >= self.settings.max_threads {
            return false;
        }
        self.threads += 1;
        self.totals.largest = self.totals.largest.max(self.threads);
        self.call_keeper |= self.unstarted == 0;
        self.unstarted += 1;
        self.ask(|policy, load| policy.thread_added(load));
        true
    }

    pub(super) fn remove_thread(&mut self) {
        self.threads -= 1;
        self.policy.thread_removed();
        // A task that this thread was coming for now waits, and has a deadline to be kept.
        self.call_keeper |= self.waiting() > 0;
    }

    /// Grows to the size that the policy wants, or while draining to no more than the tasks need.
    pub(super) fn top_up(&mut self) {
        let limit = self.limit(self.submitted());
        let mut wanted = self.ask(|policy, load| policy.wanted_threads(load)).min(limit);
        if self.closed {
            wanted = wanted.min(self.submitted());
        }
        while self.threads < wanted && self.add_thread() {}
    }

    /// Uncounts threads that have not started, while there are more than `limit` in all.
    pub(super) fn forgo_threads_above(&mut self, limit: usize) {
        while self.threads > limit && self.unstarted > 0 {
            self.unstarted -= 1;
            self.remove_thread();
        }
    }

    pub(super) fn resize(&mut self, settings: Settings) {
        self.settings = settings;
        self.expiry_check = None;
        self.restart_watch();
        self.forgo_threads_above(self.settings.max_threads);
        self.top_up();
    }
}

/// An accepted task that will not run, and has yet to be told.
#[must_use]
pub(super) struct Refused(Arc<dyn Task>, Rejection);

impl Refused {
    pub(super) fn finish(self) {
        crate::executor::task::finish(self.0, Outcome::Refused(self.1));
    }
}

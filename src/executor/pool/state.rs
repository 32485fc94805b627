//! Everything under the pool's lock, and the one place where tasks and threads are counted.
//!
//! A thread counts from the moment it is asked for, and a task until its slot is free. Policies
//! decide from these counts alone, so their decisions do not depend on who has woken up yet.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::alerts::Alerts;
use super::backlog::{Backlog, Entry, Slot};
use super::sampler::{Counts, Reading, Sampler};
use super::shares::Shares;
use super::workers::{Activity, Timestamp, WorkerId, Workers};
use crate::executor::governor::Limit;
use crate::executor::{
    Admission, Claim, Class, Load, Outcome, Policy, Rejection, Settings, Stats, Task, WaitRecorder,
};

/// An accepted task that will not run. The caller must finish it, after unlocking.
pub(super) type Refused = (Arc<dyn Task>, Rejection);

/// What a worker does next.
pub(super) enum Step {
    Run(Entry),
    Park(Duration),
    Exit,
}

pub(super) struct PoolState {
    pub settings: Settings,
    policy: Box<dyn Policy>,
    pub shares: Shares,
    pub backlog: Backlog,
    pub workers: Workers,
    pub alerts: Alerts,
    /// Only an `adaptive` pool has one, and a finite `limit`.
    pub sampler: Option<Sampler>,
    limit: Limit,
    pub now: Instant,
    last_id: u64,
    /// Includes those that have not started yet.
    pub threads: usize,
    /// Threads counted, that the manager has yet to start.
    pub unstarted: usize,
    /// The sum of every [`Slot::extra_threads`].
    extra_threads: usize,
    running: usize,
    /// Only the totals are kept up to date here. No policy reads them.
    totals: Stats,
    waits: WaitRecorder,
    /// When the manager will next look for expired tasks. Never after a queued task's deadline,
    /// unless the manager is being woken.
    pub expiry_check: Option<Instant>,
    /// Set to have the manager woken on unlocking.
    pub wake_manager: bool,
    /// What the scheduler said in the last turn of a worker.
    pub is_contended: bool,
    pub closed: bool,
    /// A worker that started before this was last raised is replaced.
    pub generation: u64,
    /// Closed, and every task and worker has ended.
    pub stopped: bool,
}

impl PoolState {
    pub fn new(settings: Settings, report_interval: Duration, now: Instant) -> Self {
        let mut state = Self {
            policy: settings.kind.policy(),
            settings: settings.clone(),
            shares: Shares::default(),
            backlog: Backlog::default(),
            workers: Workers::default(),
            alerts: Alerts::new(report_interval, now),
            sampler: None,
            limit: Limit { max_running: usize::MAX, is_firm: true, max_queued: None },
            now,
            last_id: 0,
            threads: 0,
            unstarted: 0,
            extra_threads: 0,
            running: 0,
            totals: Stats::default(),
            waits: WaitRecorder::default(),
            expiry_check: None,
            wake_manager: false,
            is_contended: false,
            closed: false,
            generation: 0,
            stopped: false,
        };
        state.sampler = settings.kind.is_governed.then(|| Sampler::new(state.counts()));
        state.resize(settings);
        state
    }

    pub fn resize(&mut self, settings: Settings) {
        self.shares.set_threads(settings.threads_before_queueing());
        self.shares.has_queue = settings.queue.capacity() > 0;
        self.settings = settings;
        self.expiry_check = None;
        if let Some(sampler) = &mut self.sampler {
            sampler.reset_governor();
        }
        self.update_limit();
        self.cancel_spawns_above(self.max_threads());
        self.promote();
        self.top_up();
    }

    // Counts.

    /// Tasks that are running or in the backlog. Those that are held back are not the policy's.
    pub fn submitted(&self) -> usize {
        self.running + self.backlog.len()
    }

    /// Tasks in the backlog that no thread is coming for.
    fn waiting(&self) -> usize {
        let submitted = self.submitted();
        submitted.saturating_sub(self.threads.min(self.max_running(submitted)).max(self.running))
    }

    /// Tasks that wait, whether for a thread or for their share.
    pub fn queued(&self) -> usize {
        self.waiting() + self.shares.held().len()
    }

    /// How many tasks of the backlog may wait.
    fn queue_capacity(&self) -> usize {
        self.settings.queue.capacity().saturating_sub(self.shares.held().len())
    }

    fn max_threads(&self) -> usize {
        self.settings.max_threads + self.extra_threads
    }

    /// How many of `submitted` tasks may run at once, if there are threads for them. Never 0.
    fn max_running(&self, submitted: usize) -> usize {
        if self.limit.is_firm {
            return self.limit.max_running;
        }
        self.limit.max_running.max(submitted.saturating_sub(self.queue_capacity()))
    }

    pub fn timestamp(&self) -> Timestamp {
        Timestamp { time: self.now, turnover: self.last_id + self.totals.completed }
    }

    pub fn counts(&self) -> Counts {
        let Stats { completed, rejected, expired, cancelled, .. } = self.totals;
        let (submitted, queued) = (self.submitted(), self.queued());
        let present = (submitted + self.shares.held().len()) as u64;
        let offered = completed + rejected + expired + cancelled + present;
        Counts { at: self.now, offered, completed, submitted, queued }
    }

    pub fn stats(&mut self) -> Stats {
        let (active, queued) = (self.submitted() - self.waiting(), self.queued());
        let low_on_threads = self.ask(|policy, load| policy.is_low_on_threads(load));
        Stats {
            kind: self.settings.kind.name().to_owned(),
            threads: self.threads,
            idle: self.threads - active,
            active,
            queued,
            held_back: self.shares.held().len(),
            submitted_count: active + queued,
            min_threads: self.settings.min_threads,
            max_threads: self.settings.max_threads,
            low_on_threads,
            queue_wait: self.waits.read(),
            ..self.totals.clone()
        }
    }

    /// Puts a question to the policy.
    pub fn ask<T>(&mut self, question: impl FnOnce(&mut dyn Policy, &Load) -> T) -> T {
        let load = Load {
            settings: &self.settings,
            threads: self.threads,
            submitted: self.submitted(),
            now: self.now,
            queue_capacity: self.queue_capacity(),
        };
        question(&mut *self.policy, &load)
    }

    // Admission.

    /// Decides on a new task: a slot in the backlog, `None` to hold it back, or a refusal. The
    /// caller must enqueue a task that is not refused.
    pub fn admit(&mut self, class: &Class, use_reserve: bool) -> Result<Option<Slot>, Rejection> {
        if self.closed {
            return Err(self.count_refusal(Rejection::ShutDown));
        }
        let is_first = self.shares.is_sharing_with(class.group, 0);
        let may_refuse = !is_first && !class.is_guaranteed;
        let has_share = self.shares.has_room(class);
        let is_overloaded = self.limit.max_queued.is_some_and(|most| self.queued() >= most);
        if may_refuse && is_overloaded && (!has_share || self.waiting() > 0) {
            return Err(self.count_refusal(Rejection::Overloaded));
        }
        if !has_share {
            if may_refuse && self.queued() >= self.settings.queue.capacity() {
                return Err(self.count_refusal(Rejection::Saturated));
            }
            return Ok(None);
        }
        if use_reserve
            && self.settings.reserved_threads > 0
            && let Some(slot) = self.claim_reserved()
        {
            return Ok(Some(slot));
        }
        if !may_refuse {
            return Ok(Some(self.force_slot(is_first)));
        }
        let admission = self.ask(|policy, load| policy.admit(load));
        if admission == Admission::Reject {
            return Err(self.count_refusal(Rejection::Saturated));
        }
        // Holds for any policy, and while the threads that a policy asks for fail to start.
        let most_threads = self.settings.max_threads.max(self.threads);
        if self.submitted() >= most_threads.saturating_add(self.queue_capacity()) {
            self.policy.task_ended();
            return Err(self.count_refusal(Rejection::Saturated));
        }
        let is_ahead = self.grow_for_task(admission == Admission::Grow);
        Ok(Some(Slot { is_ahead, is_counted: true, ..Slot::default() }))
    }

    /// A slot for a task that cannot be refused. The first task of its group also gets a thread,
    /// beyond `max_threads` if the other groups have them all.
    fn force_slot(&mut self, is_first: bool) -> Slot {
        let admission = self.ask(|policy, load| {
            let queue_capacity = if load.can_grow() { load.queue_capacity } else { usize::MAX };
            policy.admit(&Load { queue_capacity, ..*load })
        });
        // A thread beyond `max_threads` is about to retire, unless this task keeps it.
        let needs_thread = is_first && self.submitted() >= self.threads.min(self.max_threads());
        let extra_threads = usize::from(needs_thread)
            * (self.submitted().min(self.threads) + 1).saturating_sub(self.max_threads());
        self.extra_threads += extra_threads;
        let overtakes = is_first && self.waiting() > 0;
        let is_ahead =
            self.grow_for_task(admission == Admission::Grow || needs_thread) || overtakes;
        Slot {
            is_ahead,
            is_counted: admission != Admission::Reject,
            extra_threads,
            is_reserved: false,
        }
    }

    /// Adds a thread if one `is_wanted` or there is none. Gives whether its task overtakes others.
    fn grow_for_task(&mut self, is_wanted: bool) -> bool {
        if (!is_wanted && self.threads > 0)
            || self.threads >= self.max_running(self.submitted() + 1)
        {
            return false;
        }
        let overtakes = self.waiting() > 0;
        self.add_thread() && overtakes
    }

    /// A slot on a reserved thread, if one is free. The caller must then enqueue its task.
    pub fn claim_reserved(&mut self) -> Option<Slot> {
        match self.ask(|policy, load| policy.claim_reserved(load)) {
            Claim::Granted if self.submitted() < self.threads => {
                return Some(Slot { is_counted: true, is_reserved: true, ..Slot::default() });
            }
            Claim::Granted => self.policy.task_ended(),
            Claim::Declined => {}
            Claim::DeclinedAndGrow => _ = self.add_thread(),
        }
        None
    }

    /// Gives the task's id, and whether it has to wait.
    pub fn enqueue(
        &mut self,
        task: Arc<dyn Task>,
        class: Class,
        slot: Option<Slot>,
    ) -> (u64, bool) {
        self.last_id += 1;
        let id = self.last_id;
        let entry = Entry { id, task, admitted: self.now, class, slot: slot.unwrap_or_default() };
        if slot.is_some() {
            self.shares.acquire(&class);
            self.backlog.push(entry);
        } else {
            self.shares.hold(entry);
        }
        if self.queued() == 0 {
            return (id, false);
        }
        self.note_waiter();
        if self.expiry_check.is_none() {
            self.expiry_check = Some(self.now + self.settings.queue_timeout);
            self.wake_manager = true;
        }
        let is_brief = self.sampler.as_ref().is_some_and(|sampler| !sampler.is_queue_standing)
            && self.submitted() <= self.settings.max_threads;
        (id, slot.is_none_or(|slot| !slot.is_ahead && !is_brief && self.waiting() > 0))
    }

    /// Moves the held tasks that now have their share to the backlog.
    pub fn promote(&mut self) {
        while let Some(mut entry) = self.shares.pop() {
            entry.slot = self.force_slot(self.shares.is_sharing_with(entry.class.group, 1));
            self.backlog.push(entry);
        }
    }

    // Running.

    fn can_start_task(&self) -> bool {
        self.backlog.len() > 0 && self.running < self.max_running(self.submitted())
    }

    /// How many workers should be on their way to the backlog. One is enough for short tasks. Many
    /// running at once are blocking, and a single chain of wake-ups would hold the next ones back.
    /// While the cores are contended two are woken, as either may be kept waiting.
    pub fn wake_ups_wanted(&self) -> usize {
        const RUNNING_FOR_EACH_MORE: usize = 16;
        const MOST: usize = 4;
        if !self.can_start_task() {
            return 0;
        }
        let wanted = (1 + self.running / RUNNING_FOR_EACH_MORE).min(MOST).min(self.backlog.len());
        if self.is_contended { wanted.max(2) } else { wanted }
    }

    /// A worker parks or retires for idleness only if it finds no task that it may start.
    pub fn next_step(&mut self, worker: WorkerId, generation: u64, timed_out: bool) -> Step {
        if self.threads > self.max_threads() {
            return self.retire(worker);
        }
        if generation < self.generation && !self.closed {
            let exit = self.retire(worker);
            self.add_thread();
            return exit;
        }
        if self.can_start_task()
            && let Some(entry) = self.backlog.pop()
        {
            self.running += 1;
            self.waits.record(self.now - entry.admitted);
            let (task, since) = (entry.task.clone(), self.now);
            self.workers.set(worker, Activity::Running { task, since });
            return Step::Run(entry);
        }
        // One that was picked just as its wait ran out has not been idle.
        let idled = timed_out && self.workers.is_parked(worker);
        if self.closed || (idled && self.ask(|policy, load| policy.may_retire(load))) {
            return self.retire(worker);
        }
        self.workers.set(worker, Activity::Parked);
        Step::Park(self.settings.idle_timeout)
    }

    pub fn end_task(&mut self, entry: &Entry, outcome: Outcome) {
        self.running -= 1;
        self.totals.completed += 1;
        self.totals.panicked += u64::from(outcome == Outcome::Panicked);
        self.release(entry);
    }

    /// Frees the slot and the shares of a task that was running or in the backlog.
    fn release(&mut self, entry: &Entry) {
        if entry.slot.is_counted {
            self.policy.task_ended();
        }
        if entry.slot.is_reserved {
            self.ask(|policy, load| policy.return_reserved(load));
        }
        self.extra_threads -= entry.slot.extra_threads;
        self.shares.release(&entry.class);
        self.promote();
    }

    // Tasks that will not run.

    /// Takes out a task that has not started. That may let others join the backlog.
    fn remove(&mut self, id: u64) -> Option<Arc<dyn Task>> {
        if let Some(entry) = self.shares.remove(id) {
            self.promote();
            return Some(entry.task);
        }
        let entry = self.backlog.remove(id)?;
        self.release(&entry);
        Some(entry.task)
    }

    pub fn cancel(&mut self, id: u64) -> Option<Arc<dyn Task>> {
        let task = self.remove(id)?;
        self.totals.cancelled += 1;
        Some(task)
    }

    pub fn refuse(&mut self, id: u64, rejection: Rejection) -> Option<Refused> {
        Some((self.remove(id)?, self.count_refusal(rejection)))
    }

    /// The tasks that have not started.
    pub fn unstarted_tasks(&self) -> impl Iterator<Item = &Entry> {
        self.shares.held().chain(self.backlog.iter())
    }

    pub fn refuse_all(&mut self, rejection: Rejection) -> Vec<Refused> {
        // Those that are held back go first, so that none takes the place of one that is refused.
        let ids: Vec<u64> = self.unstarted_tasks().map(|entry| entry.id).collect();
        ids.into_iter().filter_map(|id| self.refuse(id, rejection)).collect()
    }

    /// The id and admission time of the oldest queued task that is not guaranteed.
    fn oldest_refusable(&self) -> Option<(u64, Instant)> {
        let held = self.shares.held().find(|entry| !entry.class.is_guaranteed);
        let both = held.into_iter().chain(self.backlog.oldest_refusable(self.waiting()));
        both.map(|entry| (entry.id, entry.admitted)).min()
    }

    /// Takes out the oldest tasks, while they are past their deadline or more are queued than an
    /// overload allows. Sets the next check.
    pub fn shed_and_expire(&mut self) -> Vec<Refused> {
        let mut refused = Vec::new();
        // A check that is not due stays set even if nothing waits, or else a queue that keeps
        // emptying would wake the manager for every task.
        self.expiry_check.take_if(|at| *at <= self.now);
        while let Some((id, admitted)) = self.oldest_refusable() {
            let deadline = admitted + self.settings.queue_timeout;
            if self.limit.max_queued.is_some_and(|most| self.queued() > most) {
                refused.extend(self.refuse(id, Rejection::Overloaded));
            } else if deadline <= self.now {
                refused.extend(self.refuse(id, Rejection::Expired));
            } else {
                self.expiry_check = Some(deadline);
                break;
            }
        }
        refused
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

    // Threads.

    /// Counts a thread for the manager to start, unless the pool is at its maximum.
    fn add_thread(&mut self) -> bool {
        if self.threads >= self.max_threads() {
            return false;
        }
        self.threads += 1;
        self.totals.largest = self.totals.largest.max(self.threads);
        self.wake_manager |= self.unstarted == 0;
        self.unstarted += 1;
        self.ask(|policy, load| policy.thread_added(load));
        true
    }

    fn remove_thread(&mut self) {
        self.threads -= 1;
        self.policy.thread_removed();
        // A task that this thread was coming for now waits, and has a deadline to be kept.
        self.wake_manager |= self.waiting() > 0;
    }

    #[cold]
    fn retire(&mut self, worker: WorkerId) -> Step {
        self.workers.set(worker, Activity::Between);
        self.remove_thread();
        Step::Exit
    }

    /// Grows to the size that the policy wants, or while draining to no more than the tasks need.
    pub fn top_up(&mut self) {
        let limit = self.max_running(self.submitted());
        let mut wanted = self.ask(|policy, load| policy.wanted_threads(load)).min(limit);
        if self.closed {
            wanted = wanted.min(self.submitted());
        }
        while self.threads < wanted && self.add_thread() {}
    }

    /// Uncounts threads that have not started, while there are more than `limit` in all.
    pub fn cancel_spawns_above(&mut self, limit: usize) {
        while self.threads > limit && self.unstarted > 0 {
            self.unstarted -= 1;
            self.remove_thread();
        }
    }

    /// Uncounts the thread. If it was the only one, gives the tasks that nobody is left to run.
    pub fn spawn_failed(&mut self, error: io::Error) -> Vec<Refused> {
        self.remove_thread();
        self.totals.failed_spawns += 1;
        self.alerts.spawn_failed(error.to_string());
        if self.threads == 0 { self.refuse_all(Rejection::NoThread) } else { Vec::new() }
    }

    // Sampling an `adaptive` pool.

    pub fn next_sample(&self) -> Option<Instant> {
        self.sampler.as_ref()?.due
    }

    /// Only the first waiting task since a sample costs more than reading a flag.
    pub fn note_waiter(&mut self) {
        if self.sampler.as_ref().is_some_and(|sampler| !sampler.had_waiter) {
            let counts = self.counts();
            self.wake_manager |= self.sampler.as_mut().is_some_and(|it| it.note_waiter(counts));
        }
    }

    pub fn begin_sample(&mut self) -> Option<impl FnOnce() -> Reading + use<>> {
        let counts = self.counts();
        let sampler =
            self.sampler.as_mut().filter(|it| it.due.is_some_and(|due| due <= counts.at))?;
        Some(sampler.begin(counts, &self.workers))
    }

    pub fn finish_sample(&mut self, reading: Reading) {
        let waited = self.oldest_refusable().map_or(Duration::ZERO, |(_, since)| self.now - since);
        let counts = self.counts();
        if let Some(sampler) = &mut self.sampler {
            sampler.finish(reading, counts, &self.workers, waited);
        }
        self.update_limit();
    }

    fn update_limit(&mut self) {
        if let Some(sampler) = &self.sampler {
            self.limit = sampler.governor.limit();
            self.limit.max_running = self.limit.max_running.max(self.settings.min_threads);
            // Direct hand-off holds no task back.
            self.limit.is_firm &= self.settings.queue.capacity() > 0;
        }
    }
}

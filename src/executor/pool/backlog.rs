//! The tasks that are accepted and have not started, in the order in which they will.
//!
//! It holds both those that a thread is coming for and, behind them, those that are waiting. Each
//! of its two deques is sorted by id and by age.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::executor::Task;

/// Where a task joins the backlog.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// At the back.
    InTurn,
    /// Before those in turn, because a thread was added for it.
    Ahead,
    /// Likewise, because a thread was set aside for it.
    Reserved,
}

pub(super) struct Job {
    id: u64,
    pub(super) task: Arc<dyn Task>,
    pub(super) admitted: Instant,
    pub(super) lane: Lane,
}

#[derive(Default)]
pub(super) struct Backlog {
    ahead: VecDeque<Job>,
    in_turn: VecDeque<Job>,
    last_id: u64,
}

impl Backlog {
    pub(super) fn len(&self) -> usize {
        self.ahead.len() + self.in_turn.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn ever_added(&self) -> u64 {
        self.last_id
    }

    /// Adds a task and gives its id.
    pub(super) fn push(&mut self, task: Arc<dyn Task>, lane: Lane, admitted: Instant) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let jobs = match lane {
            Lane::InTurn => &mut self.in_turn,
            Lane::Ahead | Lane::Reserved => &mut self.ahead,
        };
        jobs.push_back(Job { id, task, admitted, lane });
        id
    }

    pub(super) fn pop(&mut self) -> Option<Job> {
        self.ahead.pop_front().or_else(|| self.in_turn.pop_front())
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Job> {
        [&mut self.in_turn, &mut self.ahead].into_iter().find_map(|jobs| {
            let index = jobs.binary_search_by_key(&id, |job| job.id).ok()?;
            jobs.remove(index)
        })
    }

    /// The id and admission time of the oldest among the last `count` to start.
    pub(super) fn oldest_of_last(&self, count: usize) -> Option<(u64, Instant)> {
        let skipped = self.len() - count;
        let in_turn = self.in_turn.get(skipped.saturating_sub(self.ahead.len()));
        let firsts = self.ahead.get(skipped).into_iter().chain(in_turn);
        firsts.map(|job| (job.id, job.admitted)).min()
    }
}

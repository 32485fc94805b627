//! The tasks that have their share and have not started, in the order in which they will.
//!
//! It holds both those that a thread is coming for and, behind them, those that are waiting. Each
//! of its two deques is sorted by id, and so by age.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::executor::{Class, Task};

/// An accepted task.
pub(super) struct Entry {
    pub id: u64,
    pub task: Arc<dyn Task>,
    pub admitted: Instant,
    pub class: Class,
    pub slot: Slot,
}

/// How a task came by its place in the backlog, and so what to undo when it ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    /// It starts before those that are waiting.
    pub is_ahead: bool,
    /// The policy has counted it.
    pub is_counted: bool,
    /// It has one of the policy's reserved threads.
    pub is_reserved: bool,
    /// It allows the pool so many threads beyond `max_threads`.
    pub extra_threads: usize,
}

#[derive(Default)]
pub(super) struct Backlog {
    ahead: VecDeque<Entry>,
    in_turn: VecDeque<Entry>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.ahead.len() + self.in_turn.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.ahead.iter().chain(&self.in_turn)
    }

    pub fn push(&mut self, entry: Entry) {
        let entries = if entry.slot.is_ahead { &mut self.ahead } else { &mut self.in_turn };
        // One that has waited for its share is older than some that are here already.
        if entries.back().is_some_and(|last| last.id > entry.id) {
            entries.insert(entries.partition_point(|other| other.id < entry.id), entry);
        } else {
            entries.push_back(entry);
        }
    }

    pub fn pop(&mut self) -> Option<Entry> {
        if self.ahead.is_empty() { self.in_turn.pop_front() } else { self.ahead.pop_front() }
    }

    pub fn remove(&mut self, id: u64) -> Option<Entry> {
        [&mut self.in_turn, &mut self.ahead].into_iter().find_map(|entries| {
            let index = entries.binary_search_by_key(&id, |entry| entry.id).ok()?;
            entries.remove(index)
        })
    }

    /// The oldest that is not guaranteed, among the last `count` to start.
    pub fn oldest_refusable(&self, count: usize) -> Option<&Entry> {
        let skipped = self.len() - count;
        let ahead = self.ahead.iter().skip(skipped);
        let in_turn = self.in_turn.iter().skip(skipped.saturating_sub(self.ahead.len()));
        let firsts = [ahead, in_turn].map(|mut all| all.find(|entry| !entry.class.is_guaranteed));
        firsts.into_iter().flatten().min_by_key(|entry| entry.id)
    }
}

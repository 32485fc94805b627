//! Counts the memory that all apps' sessions take, and says which session is to make room.
//!
//! Only a new session is ever evicted: one whose cookie has never come back. Large sessions have
//! three quarters of the memory, so they cannot keep small ones out. The last sixteenth of either
//! limit is for the small changes of established sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backend::Id;

/// A session with more data than this is large.
const SMALL: usize = 4096;
/// What a session takes besides its data: its record, and its entries here and among the unsaved.
const OVERHEAD: usize = 384;

/// The limit that a change would pass.
#[derive(Clone, Copy)]
pub enum Shortage {
    /// `sessions.max`, which is for one app.
    Count,
    Memory,
    LargeMemory,
}

pub struct Budget {
    max: usize,
    used: usize,
    /// The part of `used` that large sessions take.
    used_by_large: usize,
    /// The new sessions that no request holds, by last use: the small, and then the large.
    evictable: [BTreeMap<(u64, Id), Arc<str>>; 2],
    evictable_by_app: BTreeSet<(Arc<str>, u64, Id)>,
}

/// What a session with `size` bytes of data counts for. It is rounded, so that most changes leave
/// it as it is and need not lock the budget.
pub fn cost(size: usize) -> usize {
    size.next_multiple_of(64) + OVERHEAD
}

fn if_large(amount: usize) -> usize {
    if amount > cost(SMALL) { amount } else { 0 }
}

impl Budget {
    pub fn new(max: usize) -> Self {
        let (evictable, evictable_by_app) = Default::default();
        Self { max, used: 0, used_by_large: 0, evictable, evictable_by_app }
    }

    /// Changes a session's cost, whatever the limits. One that does not exist costs 0.
    pub fn resize(&mut self, old: usize, new: usize) {
        self.used = self.used + new - old;
        self.used_by_large = self.used_by_large + if_large(new) - if_large(old);
    }

    /// As [`resize`](Self::resize), within the limits.
    pub fn try_resize(&mut self, old: usize, new: usize, is_new: bool) -> Result<(), Shortage> {
        if new > old {
            let may_use_all = !is_new && new - old <= SMALL;
            let usable = if may_use_all { self.max } else { self.max / 16 * 15 };
            if if_large(new) > 0 && self.used_by_large + new - if_large(old) > usable / 4 * 3 {
                return Err(Shortage::LargeMemory);
            }
            if self.used + new - old > usable {
                return Err(Shortage::Memory);
            }
        }
        self.resize(old, new);
        Ok(())
    }

    pub fn add_evictable(&mut self, app: &Arc<str>, id: Id, used: u64, cost: usize) {
        self.evictable[usize::from(if_large(cost) > 0)].insert((used, id), app.clone());
        self.evictable_by_app.insert((app.clone(), used, id));
    }

    pub fn remove_evictable(&mut self, app: &Arc<str>, id: Id, used: u64) {
        for sessions in &mut self.evictable {
            sessions.remove(&(used, id));
        }
        self.evictable_by_app.remove(&(app.clone(), used, id));
    }

    /// Takes the oldest session whose eviction helps `app`.
    pub fn pop_evictable(&mut self, app: &Arc<str>, shortage: Shortage) -> Option<(Arc<str>, Id)> {
        let [small, large] = self.evictable.each_ref().map(|sessions| {
            sessions.first_key_value().map(|(&(used, id), app)| (app.clone(), used, id))
        });
        let (app, used, id) = match shortage {
            Shortage::Count => {
                let first = self.evictable_by_app.range((app.clone(), 0, Id(0))..).next();
                first.filter(|(owner, ..)| owner == app).cloned()
            }
            Shortage::Memory => small.into_iter().chain(large).min_by_key(|(_, used, _)| *used),
            Shortage::LargeMemory => large,
        }?;
        self.remove_evictable(&app, id, used);
        Some((app, id))
    }
}

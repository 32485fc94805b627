//! Divides the pool's threads among classes of task, and holds back the tasks beyond their share.
//!
//! A task counts against its source, its group and the whole pool from when it joins the backlog
//! until it ends. One that is held back waits first for its source and then, counting against the
//! source, for its group. After any change the caller takes every task that [`Shares::pop`] gives,
//! so no task is held back that has room, and a new one that finds room overtakes none of its class.

use std::collections::{BTreeMap, BTreeSet};

use super::backlog::Entry;
use crate::executor::{Class, Ticket, Tier};

/// Three quarters, leaving at least one over where there are two or more.
pub(crate) fn three_quarters(threads: usize) -> usize {
    (threads - threads.div_ceil(4)).max(1)
}

/// The tasks of one source, of one group or of the pool.
#[derive(Default)]
struct Share {
    limit: usize,
    used: usize,
    /// Those of `used` that are not [`Tier::Short`].
    long: usize,
    /// The ids of the tasks that wait here, by tier.
    waiting: [BTreeSet<u64>; 3],
    /// Of a group: all its tasks that wait, here or at a source.
    held: BTreeSet<u64>,
}

impl Share {
    fn has_room_in_tier(&self, tier: Tier) -> bool {
        match tier {
            Tier::Short => true,
            Tier::Long => self.long < three_quarters(self.limit),
            Tier::Urgent => self.long < (three_quarters(self.limit) + self.limit).div_ceil(2),
        }
    }

    fn has_room(&self, tier: Tier) -> bool {
        self.used < self.limit && self.has_room_in_tier(tier)
    }

    fn acquire(&mut self, tier: Tier) {
        self.used += 1;
        self.long += usize::from(tier != Tier::Short);
    }

    fn release(&mut self, tier: Tier) {
        self.used -= 1;
        self.long -= usize::from(tier != Tier::Short);
    }

    /// The oldest task that waits here, in a tier that `has_room`.
    fn oldest(&self, has_room: impl Fn(Tier) -> bool) -> Option<u64> {
        let first = |tier| self.waiting[tier as usize].first().filter(|_| has_room(tier)).copied();
        [Tier::Short, Tier::Long, Tier::Urgent].into_iter().filter_map(first).min()
    }
}

#[derive(Default)]
pub(crate) struct Shares {
    /// Its limit is how many tasks run before any has to queue.
    total: Share,
    /// By number.
    groups: Vec<Share>,
    registered: Vec<usize>,
    /// Only those with a task.
    sources: BTreeMap<u64, Share>,
    held: BTreeMap<u64, Entry>,
    /// Without a queue a source has no limit of its own, which would refuse it beside idle threads.
    pub(super) has_queue: bool,
}

impl Shares {
    pub(super) fn set_threads(&mut self, threads: usize) {
        self.total.limit = threads;
        self.groups.iter_mut().for_each(|group| group.limit = three_quarters(threads));
    }

    /// Registers the groups that use the pool, in place of the last ones. 0 is never one of them.
    pub fn set_groups(&mut self, groups: Vec<usize>) {
        self.registered = groups;
    }

    pub(super) fn held(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.held.values()
    }

    /// Whether the pool is shared and `group` has just so many tasks running or in the backlog.
    pub(super) fn is_sharing_with(&self, group: usize, tasks: usize) -> bool {
        self.registered.len() > 1 && self.used_by(group) == tasks
    }

    fn used_by(&self, group: usize) -> usize {
        self.groups.get(group).map_or(0, |group| group.used)
    }

    fn source(&self, class: &Class) -> Option<&Share> {
        self.sources.get(&class.source?.id)
    }

    /// Makes the group and the source of `class` if they are new, and gives the source.
    fn prepare(&mut self, class: &Class) -> Option<&mut Share> {
        while self.groups.len() <= class.group {
            self.groups.push(Share { limit: three_quarters(self.total.limit), ..Share::default() });
        }
        let source = class.source?;
        let share = self.sources.entry(source.id).or_default();
        let threads = self.total.limit;
        share.limit = if self.has_queue { source.limit.min(threads / 2).max(1) } else { threads };
        Some(share)
    }

    /// A group with no task has room whatever the others use.
    pub fn has_room(&self, class: &Class) -> bool {
        self.is_sharing_with(class.group, 0)
            || (self.source(class).is_none_or(|source| source.has_room(class.tier))
                && self.group_has_room(class.group, class.tier))
    }

    fn group_has_room(&self, group: usize, tier: Tier) -> bool {
        if self.registered.len() < 2 {
            return self.total.has_room_in_tier(tier);
        }
        self.groups[group].has_room(tier) && self.total.has_room(tier)
    }

    /// Counts in a new task that has room.
    pub(super) fn acquire(&mut self, class: &Class) {
        if let Some(source) = self.prepare(class) {
            source.acquire(class.tier);
        }
        self.groups[class.group].acquire(class.tier);
        self.total.acquire(class.tier);
    }

    /// Keeps a new task that has no room.
    pub(super) fn hold(&mut self, entry: Entry) {
        let (id, class) = (entry.id, entry.class);
        self.held.insert(id, entry);
        self.prepare(&class);
        self.groups[class.group].held.insert(id);
        if let Some(source) = self.prepare(&class) {
            if !source.has_room(class.tier) {
                source.waiting[class.tier as usize].insert(id);
                return;
            }
            source.acquire(class.tier);
        }
        self.groups[class.group].waiting[class.tier as usize].insert(id);
    }

    /// Counts in a held task that now has room: the oldest of the group that uses least.
    pub(super) fn pop(&mut self) -> Option<Entry> {
        if self.held.is_empty() {
            return None;
        }
        let candidates = self.groups.iter().enumerate().filter_map(|(number, group)| {
            let id = if self.is_sharing_with(number, 0) {
                group.held.first().copied()
            } else {
                group.oldest(|tier| self.group_has_room(number, tier))
            };
            Some((group.used, id?))
        });
        let (_, id) = candidates.min()?;
        let entry = self.held.remove(&id)?;
        let Class { group, tier, .. } = entry.class;
        self.groups[group].held.remove(&id);
        // A group's only task does not wait for its source, which other groups' tasks may fill.
        if !self.groups[group].waiting[tier as usize].remove(&id)
            && let Some(source) = self.prepare(&entry.class)
        {
            source.waiting[tier as usize].remove(&id);
            source.acquire(tier);
        }
        self.groups[group].acquire(tier);
        self.total.acquire(tier);
        Some(entry)
    }

    /// Counts out a task that has ended, or has been taken from the backlog.
    pub(super) fn release(&mut self, class: &Class) {
        self.groups[class.group].release(class.tier);
        self.total.release(class.tier);
        self.release_source(class);
    }

    /// Passes the source's next tasks on to their groups.
    fn release_source(&mut self, class: &Class) {
        let Some(id) = class.source.map(|source| source.id) else { return };
        let Some(source) = self.sources.get_mut(&id) else { return };
        source.release(class.tier);
        while let Some(next) = source.oldest(|tier| source.has_room(tier)) {
            let Class { group, tier, .. } = self.held[&next].class;
            source.waiting[tier as usize].remove(&next);
            source.acquire(tier);
            self.groups[group].waiting[tier as usize].insert(next);
        }
        if source.used == 0 {
            self.sources.remove(&id);
        }
    }

    /// Takes out a task that is held back.
    pub(super) fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.held.remove(&id)?;
        let class = &entry.class;
        self.groups[class.group].held.remove(&id);
        if self.groups[class.group].waiting[class.tier as usize].remove(&id) {
            self.release_source(class);
        } else if let Some(source) = self.prepare(class) {
            source.waiting[class.tier as usize].remove(&id);
        }
        Some(entry)
    }

    /// Moves a long task that is held back to [`Tier::Urgent`].
    pub fn make_urgent(&mut self, ticket: &Ticket) {
        if let Some(mut entry) = self.remove(ticket.id) {
            entry.class.tier = Tier::Urgent;
            self.hold(entry);
        }
    }

    /// Moves a running short task to [`Tier::Long`], if that has room or it is its group's only one.
    pub(super) fn make_long(&mut self, class: &mut Class) -> bool {
        let group = Some(&self.groups[class.group]).filter(|_| self.registered.len() > 1);
        let shares = [Some(&self.total), group, self.source(class)];
        let has_room = shares.into_iter().flatten().all(|it| it.has_room_in_tier(Tier::Long));
        if !has_room && !self.is_sharing_with(class.group, 1) {
            return false;
        }
        class.tier = Tier::Long;
        self.total.long += 1;
        self.groups[class.group].long += 1;
        if let Some(source) = self.prepare(class) {
            source.long += 1;
        }
        true
    }

    /// Whether long tasks wait for a share that `class` uses, or already take more than theirs.
    pub fn is_wanted(&self, class: &Class) -> bool {
        let has_long_waiter = |share: &Share| share.oldest(|tier| tier != Tier::Short).is_some();
        self.total.long > three_quarters(self.total.limit)
            || self.source(class).is_some_and(has_long_waiter)
            || self.groups.get(class.group).is_some_and(has_long_waiter)
            || (!self.total.has_room_in_tier(Tier::Long) && self.groups.iter().any(has_long_waiter))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::executor::Source;
    use crate::executor::pool::backlog::Slot;
    use crate::executor::task::Closure;

    fn random_entry(id: u64, random: &mut fastrand::Rng) -> Entry {
        let class = Class {
            group: random.usize(1..=3),
            source: Some(Source { id: random.u64(..5), limit: 3 }).filter(|source| source.id > 1),
            tier: [Tier::Short, Tier::Short, Tier::Long, Tier::Urgent][random.usize(..4)],
            is_guaranteed: false,
        };
        let task = Closure::new(|| ());
        Entry { id, task, admitted: Instant::now(), class, slot: Slot::default() }
    }

    #[test]
    fn any_mix_of_classes_drains_and_leaves_nothing_counted() {
        for seed in 0..200 {
            let (mut random, mut shares) = (fastrand::Rng::with_seed(seed), Shares::default());
            let mut running: Vec<Class> = Vec::new();
            shares.set_threads(8);
            shares.has_queue = seed % 4 != 0;
            for id in 1..300 {
                let chosen = random.usize(..running.len().max(1));
                match random.u8(..12) {
                    0 => shares.set_threads(random.usize(1..12)),
                    1 => shares.set_groups((1..=random.usize(1..=3)).collect()),
                    2 => _ = shares.remove(random.u64(..id)),
                    3 if running.get(chosen).is_some_and(|class| class.tier == Tier::Short) => {
                        shares.make_long(&mut running[chosen]);
                    }
                    4..=6 if !running.is_empty() => shares.release(&running.swap_remove(chosen)),
                    _ => match random_entry(id, &mut random) {
                        Entry { class, .. } if shares.has_room(&class) => {
                            shares.acquire(&class);
                            running.push(class);
                        }
                        entry => shares.hold(entry),
                    },
                }
                running.extend(std::iter::from_fn(|| Some(shares.pop()?.class)));
                assert_eq!(shares.total.used, running.len(), "seed {seed}");
                let is_starved = |entry: &Entry| shares.is_sharing_with(entry.class.group, 0);
                assert!(!shares.held().any(is_starved), "seed {seed}");
            }
            while let Some(class) = running.pop() {
                shares.release(&class);
                running.extend(std::iter::from_fn(|| Some(shares.pop()?.class)));
            }
            assert!(shares.held.is_empty() && shares.sources.is_empty(), "seed {seed}");
            let mut all = shares.groups.iter().chain([&shares.total]);
            assert!(all.all(|share| (share.used, share.long) == (0, 0)), "seed {seed}");
        }
    }
}

//! One app's sessions in memory, with a note of what the file does not have yet.
//!
//! Times are wall-clock milliseconds, as they must mean the same after a restart. A session that
//! is held never expires.

use parking_lot::{Mutex, MutexGuard};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::id::{Id, SHARDS};
use super::store::{Shelf, lost};
use crate::api::Result;

/// When a session was last used, and when it ends unless it is used again.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) used: u64,
    pub(super) expires: u64,
}

/// What the file must be told about a session.
pub(super) enum Change {
    Used(Times),
    Written(Times, Arc<[u8]>),
    Removed(Times),
}

/// Called before a session is made.
pub(super) type OnCreate = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(super) struct MemoryShelf {
    shards: [Mutex<Shard>; SHARDS],
    /// Includes expired sessions that are not swept yet.
    count: AtomicUsize,
    on_create: OnCreate,
}

struct Shard {
    records: HashMap<Id, Record>,
    /// `None` if there is no file.
    unsaved: Option<HashMap<Id, Change>>,
    /// No session here expires before this.
    first_expiry: u64,
}

struct Record {
    data: Arc<[u8]>,
    times: Times,
    is_held: bool,
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Times {
    fn from_now(timeout: Duration) -> Self {
        let used = now();
        Self { used, expires: used + timeout.as_millis() as u64 }
    }
}

impl Record {
    fn has_expired(&self, now: u64) -> bool {
        !self.is_held && self.times.expires <= now
    }

    fn idle(&self, now: u64) -> Duration {
        Duration::from_millis(if self.is_held { 0 } else { now.saturating_sub(self.times.used) })
    }
}

impl Shard {
    fn put(&mut self, id: Id, record: Record) {
        self.note(id, Change::Written(record.times, record.data.clone()));
        self.first_expiry = self.first_expiry.min(record.times.expires);
        self.records.insert(id, record);
    }

    fn take(&mut self, id: Id) -> Option<Record> {
        let record = self.records.remove(&id)?;
        self.note(id, Change::Removed(record.times));
        Some(record)
    }

    /// Counts a use of a session, if it is still alive.
    fn touch(&mut self, id: Id, timeout: Duration) -> Option<&mut Record> {
        let times = Times::from_now(timeout);
        self.records.get(&id).filter(|record| !record.has_expired(times.used))?;
        self.note(id, Change::Used(times));
        self.first_expiry = self.first_expiry.min(times.expires);
        let record = self.records.get_mut(&id)?;
        record.times = times;
        Some(record)
    }

    fn note(&mut self, id: Id, change: Change) {
        let Some(unsaved) = &mut self.unsaved else { return };
        match (unsaved.get_mut(&id), change) {
            (Some(Change::Written(times, _)), Change::Used(later)) => *times = later,
            (_, change) => drop(unsaved.insert(id, change)),
        }
    }

    fn remove_all(&mut self, goes: impl Fn(&Record) -> bool) -> usize {
        let gone: Vec<_> = self.records.extract_if(|_, record| goes(record)).collect();
        gone.iter().for_each(|(id, record)| self.note(*id, Change::Removed(record.times)));
        let expiries = self.records.values().map(|record| record.times.expires);
        self.first_expiry = expiries.min().unwrap_or(u64::MAX);
        gone.len()
    }
}

impl MemoryShelf {
    pub(super) fn new(has_file: bool, on_create: OnCreate) -> Self {
        let shard = || Shard {
            records: HashMap::new(),
            unsaved: has_file.then(HashMap::new),
            first_expiry: u64::MAX,
        };
        Self { shards: std::array::from_fn(|_| shard().into()), count: 0.into(), on_create }
    }

    /// Adds a session that the file already has.
    pub(super) fn restore(&self, id: Id, times: Times, data: Arc<[u8]>) {
        let mut shard = self.shard(id);
        shard.first_expiry = shard.first_expiry.min(times.expires);
        shard.records.insert(id, Record { data, times, is_held: false });
        self.count.fetch_add(1, Relaxed);
    }

    /// Frees the expired sessions of one shard.
    pub(super) fn sweep(&self, shard: usize) {
        let (mut shard, now) = (self.shards[shard].lock(), now());
        if shard.first_expiry <= now {
            self.count.fetch_sub(shard.remove_all(|record| record.has_expired(now)), Relaxed);
        }
    }

    pub(super) fn take_unsaved(&self) -> Vec<(Id, Change)> {
        let take = |shard: &Mutex<Shard>| shard.lock().unsaved.as_mut().map(std::mem::take);
        self.shards.iter().filter_map(take).flatten().collect()
    }

    /// Takes back changes that could not be saved, beneath any made since.
    pub(super) fn return_unsaved(&self, changes: Vec<(Id, Change)>) {
        let now = now();
        for (id, change) in changes {
            // An expired session cannot come back, so a long outage need not pile these up.
            if matches!(change, Change::Removed(times) if times.expires <= now) {
                continue;
            }
            let mut shard = self.shard(id);
            if let Some(later) = shard.unsaved.as_mut().and_then(|all| all.insert(id, change)) {
                shard.note(id, later);
            }
        }
    }

    fn shard(&self, id: Id) -> MutexGuard<'_, Shard> {
        self.shards[id.shard()].lock()
    }

    fn remove_all(&self, goes: impl Fn(&Record) -> bool) -> usize {
        let removed = self.shards.iter().map(|shard| shard.lock().remove_all(&goes)).sum();
        self.count.fetch_sub(removed, Relaxed);
        removed
    }
}

impl Shelf for MemoryShelf {
    fn open(&self, id: Id, timeout: Duration, _: Instant) -> Result<Option<Vec<u8>>> {
        Ok(self.shard(id).touch(id, timeout).map(|record| {
            record.is_held = true;
            record.data.to_vec()
        }))
    }

    fn peek(&self, id: Id, timeout: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.shard(id).touch(id, timeout).map(|record| record.data.to_vec()))
    }

    fn create(&self, id: Id, timeout: Duration, max: usize) -> Result<bool> {
        (self.on_create)()?;
        let add = |count| (count < max).then(|| count + 1);
        let take_place = || self.count.try_update(Relaxed, Relaxed, add).is_ok();
        let has_place = take_place()
            || (0..SHARDS).any(|step| {
                self.sweep((id.shard() + step) % SHARDS);
                take_place()
            });
        if has_place {
            let times = Times::from_now(timeout);
            self.shard(id).put(id, Record { data: Arc::default(), times, is_held: true });
        }
        Ok(has_place)
    }

    fn rename(&self, old: Id, new: Id, timeout: Duration) -> Result<()> {
        let record = self.shard(old).take(old).ok_or_else(lost)?;
        self.shard(new).put(new, Record { times: Times::from_now(timeout), ..record });
        Ok(())
    }

    fn close(&self, id: Id, changed: Option<&[u8]>, timeout: Duration) -> Result<()> {
        let changed = changed.map(Arc::<[u8]>::from);
        let mut shard = self.shard(id);
        let Some(record) = shard.touch(id, timeout) else {
            return changed.map_or(Ok(()), |_| Err(lost()));
        };
        record.is_held = false;
        if let Some(data) = changed {
            record.data = data.clone();
            let written = Change::Written(record.times, data);
            shard.note(id, written);
        }
        Ok(())
    }

    fn destroy(&self, id: Id) -> Result<()> {
        if self.shard(id).take(id).is_some() {
            self.count.fetch_sub(1, Relaxed);
        }
        Ok(())
    }

    fn count(&self) -> Result<usize> {
        (0..SHARDS).for_each(|shard| self.sweep(shard));
        Ok(self.count.load(Relaxed))
    }

    fn idle_times(&self) -> Result<Vec<Duration>> {
        let (mut times, now) = (Vec::with_capacity(self.count()?), now());
        for shard in &self.shards {
            times.extend(shard.lock().records.values().map(|record| record.idle(now)));
        }
        Ok(times)
    }

    fn expire_idle(&self, idle: Duration) -> Result<usize> {
        (0..SHARDS).for_each(|shard| self.sweep(shard));
        let now = now();
        Ok(self.remove_all(|record| !record.is_held && record.idle(now) >= idle))
    }

    fn clear(&self) -> Result<()> {
        self.remove_all(|_| true);
        Ok(())
    }
}

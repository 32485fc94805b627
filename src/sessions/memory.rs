//! The backends that live in this process: in memory, with or without a file behind it.
//!
//! Requests only ever touch memory. When a save fails, its changes go with the next one.
//!
//! Times are wall-clock milliseconds, as they must mean the same after a restart. A session that
//! is held never expires.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::{Mutex, MutexGuard};

use super::backend::{Backend, Id, SHARDS, Scan, Storage, lost};
use super::file::{Change, SessionFile, Times};
use crate::api::Result;

#[derive(Default)]
pub struct LocalBackend {
    apps: Mutex<HashMap<String, Arc<MemoryStorage>>>,
    has_file: bool,
    /// Taken on closing, which unlocks it for the next server.
    file: Mutex<Option<SessionFile>>,
    is_failing: AtomicBool,
}

impl LocalBackend {
    pub fn load(mut file: SessionFile) -> io::Result<Self> {
        let backend = Self { has_file: true, ..Self::default() };
        file.load(|app, id, times, data| backend.app(app).restore(id, times, data))?;
        Ok(Self { file: Some(file).into(), ..backend })
    }

    pub fn is_empty(&self) -> bool {
        self.apps.lock().is_empty()
    }

    fn app(&self, name: &str) -> Arc<MemoryStorage> {
        let new = || Arc::new(MemoryStorage::new(self.has_file));
        self.apps.lock().entry(name.into()).or_insert_with(new).clone()
    }

    fn save(&self) -> io::Result<()> {
        let Some(file) = &mut *self.file.lock() else { return Ok(()) };
        let apps = self.apps.lock().clone();
        let changes =
            Vec::from_iter(apps.iter().map(|(app, it)| (app.as_str(), it.take_unsaved())));
        if changes.iter().all(|(_, changes)| changes.is_empty()) {
            return Ok(());
        }
        file.save(&changes).inspect_err(|_| {
            for (app, changes) in changes {
                apps[app].return_unsaved(changes);
            }
        })
    }
}

impl Backend for LocalBackend {
    fn storage(self: Arc<Self>, app: &str) -> Arc<dyn Storage> {
        self.app(app)
    }

    fn maintain(&self, round: usize) {
        let apps = self.apps.lock().clone();
        apps.values().for_each(|storage| storage.sweep(round % SHARDS));
        let saved = self.save();
        match (self.is_failing.swap(saved.is_err(), Relaxed), saved) {
            (false, Err(error)) => tracing::error!(
                "{error}; sessions are served from memory, and saved once that is possible"
            ),
            (true, Ok(())) => tracing::info!("sessions are being saved again"),
            _ => {}
        }
    }

    fn close(&self) -> io::Result<()> {
        let saved = self.save();
        self.file.lock().take();
        saved
    }
}

/// One app's sessions.
struct MemoryStorage {
    shards: [Mutex<Shard>; SHARDS],
    /// Includes expired sessions that are not swept yet.
    count: AtomicUsize,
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

fn used_now(timeout: Duration) -> Times {
    let used = now();
    Times { used, expires: used + timeout.as_millis() as u64 }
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
        self.mark_unsaved(id, Change::Written(record.times, record.data.clone()));
        self.first_expiry = self.first_expiry.min(record.times.expires);
        self.records.insert(id, record);
    }

    fn take(&mut self, id: Id) -> Option<Record> {
        let record = self.records.remove(&id)?;
        self.mark_unsaved(id, Change::Removed(record.times));
        Some(record)
    }

    /// Counts a use of a session, if it is still alive.
    fn touch(&mut self, id: Id, timeout: Duration) -> Option<&mut Record> {
        let times = used_now(timeout);
        self.records.get(&id).filter(|record| !record.has_expired(times.used))?;
        self.mark_unsaved(id, Change::Used(times));
        self.first_expiry = self.first_expiry.min(times.expires);
        let record = self.records.get_mut(&id)?;
        record.times = times;
        Some(record)
    }

    fn mark_unsaved(&mut self, id: Id, change: Change) {
        let Some(unsaved) = &mut self.unsaved else { return };
        if let (Some(Change::Written(times, _)), Change::Used(later)) =
            (unsaved.get_mut(&id), &change)
        {
            *times = *later;
        } else {
            unsaved.insert(id, change);
        }
    }

    fn remove_all(&mut self, is_removed: impl Fn(&Record) -> bool) -> usize {
        let gone: Vec<_> = self.records.extract_if(|_, record| is_removed(record)).collect();
        gone.iter().for_each(|(id, record)| self.mark_unsaved(*id, Change::Removed(record.times)));
        let expiries = self.records.values().map(|record| record.times.expires);
        self.first_expiry = expiries.min().unwrap_or(u64::MAX);
        gone.len()
    }
}

impl MemoryStorage {
    fn new(has_file: bool) -> Self {
        let shard = || Shard {
            records: HashMap::new(),
            unsaved: has_file.then(HashMap::new),
            first_expiry: u64::MAX,
        };
        Self { shards: std::array::from_fn(|_| shard().into()), count: 0.into() }
    }

    /// Adds a session that the file already has.
    fn restore(&self, id: Id, times: Times, data: Arc<[u8]>) {
        let mut shard = self.shard(id);
        shard.first_expiry = shard.first_expiry.min(times.expires);
        shard.records.insert(id, Record { data, times, is_held: false });
        self.count.fetch_add(1, Relaxed);
    }

    /// Frees the expired sessions of one shard.
    fn sweep(&self, shard: usize) {
        let (mut shard, now) = (self.shards[shard].lock(), now());
        if shard.first_expiry <= now {
            self.count.fetch_sub(shard.remove_all(|record| record.has_expired(now)), Relaxed);
        }
    }

    fn take_unsaved(&self) -> Vec<(Id, Change)> {
        let take = |shard: &Mutex<Shard>| shard.lock().unsaved.as_mut().map(std::mem::take);
        self.shards.iter().filter_map(take).flatten().collect()
    }

    /// Takes back changes that could not be saved, and applies any made since on top.
    fn return_unsaved(&self, changes: Vec<(Id, Change)>) {
        let now = now();
        for (id, change) in changes {
            // An expired session cannot come back, so a long outage need not pile these up.
            if matches!(change, Change::Removed(times) if times.expires <= now) {
                continue;
            }
            let mut shard = self.shard(id);
            if let Some(later) = shard.unsaved.as_mut().and_then(|all| all.insert(id, change)) {
                shard.mark_unsaved(id, later);
            }
        }
    }

    fn shard(&self, id: Id) -> MutexGuard<'_, Shard> {
        self.shards[id.shard()].lock()
    }
}

impl Storage for MemoryStorage {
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
        let add = |count| (count < max).then(|| count + 1);
        let reserve = || self.count.try_update(Relaxed, Relaxed, add).is_ok();
        let has_room = reserve()
            || (0..SHARDS).any(|step| {
                self.sweep((id.shard() + step) % SHARDS);
                reserve()
            });
        if has_room {
            let times = used_now(timeout);
            self.shard(id).put(id, Record { data: Arc::default(), times, is_held: true });
        }
        Ok(has_room)
    }

    fn rename(&self, old: Id, new: Id, timeout: Duration) -> Result<()> {
        let record = self.shard(old).take(old).ok_or_else(lost)?;
        self.shard(new).put(new, Record { times: used_now(timeout), ..record });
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
            shard.mark_unsaved(id, written);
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

    fn scan(&self, scan: Scan) -> Result<Vec<Duration>> {
        let (mut times, now) = (Vec::with_capacity(self.count()?), now());
        let applies = |record: &Record| match scan {
            Scan::Expire(idle) => !record.is_held && record.idle(now) >= idle,
            Scan::List | Scan::Clear => true,
        };
        for mut shard in self.shards.iter().map(Mutex::lock) {
            times.extend(shard.records.values().filter(|it| applies(it)).map(|it| it.idle(now)));
            if scan != Scan::List {
                self.count.fetch_sub(shard.remove_all(applies), Relaxed);
            }
        }
        Ok(times)
    }
}

//! A map that stays within a number of bytes.
//!
//! Memory is paid for with a [`Charge`] before it is allocated, and refunded when the last user
//! drops it. So content that slow clients still hold counts even after it has been evicted. Room
//! is made by a clock hand that goes round the shards and evicts what was not read since its last
//! visit. Readers share their shard's lock, and nothing is freed while a lock is held.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use bytes::Bytes;

const SHARDS: usize = 64;

type Slots<T> = HashMap<u64, Slot<T>, BuildHasherDefault<AlreadyHashed>>;

/// Keys are hashes, which the caller makes unpredictable.
pub(super) struct Cache<T> {
    shards: [Shard<T>; SHARDS],
    hand: AtomicUsize,
    limit: AtomicUsize,
    used: AtomicUsize,
}

#[repr(align(64))]
struct Shard<T>(RwLock<Slots<T>>);

struct Slot<T> {
    value: Arc<T>,
    was_read: AtomicBool,
}

impl<T> Shard<T> {
    fn write(&self) -> RwLockWriteGuard<'_, Slots<T>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn evict(&self, mut goes: impl FnMut(&mut Slot<T>) -> bool) {
        let evicted: Vec<_> = self.write().extract_if(|_, slot| goes(slot)).collect();
        drop(evicted);
    }
}

impl<T> Cache<T> {
    pub(super) const fn new(limit: usize) -> Self {
        Self {
            shards: [const { Shard(RwLock::new(HashMap::with_hasher(BuildHasherDefault::new()))) };
                SHARDS],
            hand: AtomicUsize::new(0),
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
        }
    }

    pub(super) fn get(&self, key: u64) -> Option<Arc<T>> {
        let slots = self.shard(key).0.read().unwrap_or_else(PoisonError::into_inner);
        let slot = slots.get(&key)?;
        if !slot.was_read.load(Relaxed) {
            slot.was_read.store(true, Relaxed);
        }
        Some(slot.value.clone())
    }

    pub(super) fn insert(&self, key: u64, value: Arc<T>) {
        let slot = Slot { value, was_read: AtomicBool::new(false) };
        let replaced = self.shard(key).write().insert(key, slot);
        drop(replaced);
    }

    pub(super) fn remove(&self, key: u64) {
        let removed = self.shard(key).write().remove(&key);
        drop(removed);
    }

    pub(super) fn remove_all(&self, goes: impl Fn(&T) -> bool) {
        self.shards.iter().for_each(|shard| shard.evict(|slot| goes(&slot.value)));
    }

    /// Pays for `bytes`, evicting as needed. `None` if replies in progress leave no room.
    pub(super) fn charge(&'static self, bytes: usize) -> Option<Charge> {
        let most_before = self.limit.load(Relaxed).checked_sub(bytes)?;
        let add = |used| (used <= most_before).then(|| used + bytes);
        for _ in 0..=2 * SHARDS {
            if self.used.try_update(Relaxed, Relaxed, add).is_ok() {
                return Some(Charge { bytes, account: &self.used });
            }
            let shard = &self.shards[self.hand.fetch_add(1, Relaxed) % SHARDS];
            shard.evict(|slot| !std::mem::take(slot.was_read.get_mut()));
        }
        None
    }

    pub(super) fn set_limit(&'static self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
        self.charge(0);
    }

    #[cfg(test)]
    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn shard(&self, key: u64) -> &Shard<T> {
        // The map itself uses the lowest and the highest bits.
        &self.shards[(key >> 32) as usize % SHARDS]
    }
}

/// Bytes that count against a cache until this is dropped.
pub(super) struct Charge {
    bytes: usize,
    account: &'static AtomicUsize,
}

impl Charge {
    /// Makes the charge last as long as any clone or slice of `content`.
    pub(super) fn attach(self, content: Vec<u8>) -> Bytes {
        struct Charged {
            content: Box<[u8]>,
            _charge: Charge,
        }
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.content
            }
        }
        Bytes::from_owner(Charged { content: content.into(), _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.fetch_sub(self.bytes, Relaxed);
    }
}

#[derive(Default)]
struct AlreadyHashed(u64);

impl Hasher for AlreadyHashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(cache: &'static Cache<Bytes>, key: u64, bytes: usize) {
        cache.insert(key, Arc::new(cache.charge(bytes).unwrap().attach(vec![0; bytes])));
    }

    #[test]
    fn a_scan_stays_within_the_limit_and_spares_what_is_read() {
        static CACHE: Cache<Bytes> = Cache::new(100_000);
        let mut random = fastrand::Rng::with_seed(1);
        put(&CACHE, 7, 100);
        for _ in 0..20_000 {
            assert!(CACHE.get(7).is_some());
            put(&CACHE, random.u64(..), random.usize(1..200));
            assert!(CACHE.used() <= 100_000);
        }
        assert!(CACHE.used() > 80_000);
        CACHE.set_limit(0);
        assert_eq!(CACHE.used(), 0);
    }

    #[test]
    fn content_counts_until_its_last_reader_lets_go() {
        static CACHE: Cache<Bytes> = Cache::new(1000);
        put(&CACHE, 1, 800);
        let being_sent = CACHE.get(1).unwrap().slice(..10);
        assert!(CACHE.charge(800).is_none());
        drop(being_sent);
        assert!(CACHE.charge(800).is_some());
    }
}

//! A map whose values last only while something else holds them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

pub(crate) struct WeakMap<K, V>(HashMap<K, Weak<V>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    /// Entries that nothing holds are swept out only when the map would otherwise grow.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let Self(map) = self;
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            map.reserve(map.len());
        }
        let known = map.entry(key).or_default();
        known.upgrade().unwrap_or_else(|| {
            let value = Arc::new(make());
            *known = Arc::downgrade(&value);
            value
        })
    }
}

//! Lets this server's requests take turns at a session, first come, first served.
//!
//! An id is in the map exactly while it is held. A release hands it straight to the first waiter,
//! by taking that waiter out of the queue.

use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::thread::{self, Thread};
use std::time::Instant;

use super::id::{Id, SHARDS};

pub(super) struct Holds([Mutex<HashMap<Id, VecDeque<Thread>>>; SHARDS]);

impl Holds {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    /// False if the deadline came first.
    pub(super) fn acquire(&self, id: Id, deadline: Instant) -> bool {
        let shard = &self.0[id.shard()];
        match shard.lock().entry(id) {
            Entry::Occupied(mut queue) => queue.get_mut().push_back(thread::current()),
            Entry::Vacant(free) => {
                free.insert(VecDeque::new());
                return true;
            }
        }
        let me = thread::current().id();
        loop {
            thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
            let mut held = shard.lock();
            let queue = held.entry(id).or_default();
            let Some(place) = queue.iter().position(|waiter| waiter.id() == me) else {
                return true;
            };
            if Instant::now() >= deadline {
                queue.remove(place);
                return false;
            }
        }
    }

    pub(super) fn release(&self, id: Id) {
        let mut held = self.0[id.shard()].lock();
        match held.get_mut(&id).and_then(VecDeque::pop_front) {
            Some(next) => {
                drop(held);
                next.unpark();
            }
            None => drop(held.remove(&id)),
        }
    }
}

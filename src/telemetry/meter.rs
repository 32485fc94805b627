//! Counts one app's requests.
//!
//! Each thread has a shard of its own and is its only writer, so counting is a plain load and store
//! on memory that no other thread writes. Readers add the shards up. A thread takes a lock only for
//! its first request to an app, and the shard of a thread that has ended passes to the next new one.

use parking_lot::Mutex;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;

const BOUNDS_IN_MICROS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];
const BUCKETS: usize = BOUNDS_IN_MICROS.len() + 1;

/// The inclusive upper bound of every latency bucket but the last, which has none.
pub const LATENCY_BOUNDS: [Duration; BUCKETS - 1] = {
    let mut bounds = [Duration::ZERO; BUCKETS - 1];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = Duration::from_micros(BOUNDS_IN_MICROS[index]);
        index += 1;
    }
    bounds
};

/// One app's counts at a moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestStats {
    /// The name that the meter was asked for by, or [`NO_APP`](super::NO_APP).
    pub app: String,
    /// Finished requests that got a reply, from 1xx to 5xx. A status above 599 counts as 5xx.
    pub by_class: [u64; 5],
    /// Finished requests that got no reply.
    pub abandoned: u64,
    /// Bytes of reply bodies, counted as they are sent.
    pub bytes_sent: u64,
    /// Requests begun and not finished.
    pub in_flight: u64,
    /// Finished requests in each bucket of [`LATENCY_BOUNDS`], then the slower ones. Not cumulative.
    pub latency: [u64; BUCKETS],
    /// The time that all finished requests took.
    pub latency_sum: Duration,
}

impl RequestStats {
    /// All finished requests, abandoned ones included.
    pub fn requests(&self) -> u64 {
        self.latency.iter().sum()
    }
}

/// The counters of one app.
#[derive(Debug)]
pub struct AppCounters {
    id: u64,
    shards: Mutex<Vec<Arc<Shard>>>,
}

/// A thread's hold on its shard. The `Rc` keeps it on that thread, and is cloned without atomics.
pub(super) type LocalShard = Rc<Arc<Shard>>;

thread_local! {
    /// Sorted by the meter's id.
    static SHARDS: RefCell<Vec<(u64, LocalShard)>> = const { RefCell::new(Vec::new()) };
}

impl Default for AppCounters {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Relaxed), shards: Mutex::default() }
    }
}

impl AppCounters {
    /// Counts a request as in flight on the calling thread's shard.
    pub(super) fn enter(&self) -> LocalShard {
        let shard = SHARDS.with_borrow_mut(|held| {
            match held.binary_search_by_key(&self.id, |(id, _)| *id) {
                Ok(found) => held[found].1.clone(),
                Err(_) => self.claim_shard(held),
            }
        });
        shard.in_flight.add(1);
        shard
    }

    #[cold]
    fn claim_shard(&self, held: &mut Vec<(u64, LocalShard)>) -> LocalShard {
        let mut shards = self.shards.lock();
        // `get_mut` succeeds once the last owner has gone, and orders its writes before ours.
        let vacant = shards.iter_mut().position(|shard| Arc::get_mut(shard).is_some());
        let index = vacant.unwrap_or_else(|| {
            shards.push(Arc::default());
            shards.len() - 1
        });
        let shard = Rc::new(shards[index].clone());
        held.retain(|(_, shard)| Arc::strong_count(shard) > 1);
        held.insert(held.partition_point(|(id, _)| *id < self.id), (self.id, shard.clone()));
        shard
    }

    pub(super) fn figures(&self, app: &str) -> RequestStats {
        let shards = self.shards.lock();
        let total = |counter: &dyn Fn(&Shard) -> &Counter| -> u64 {
            shards.iter().map(|shard| counter(shard).get()).sum()
        };
        let micros = total(&|shard| &shard.latency_micros);
        RequestStats {
            app: app.into(),
            by_class: std::array::from_fn(|class| total(&|shard| &shard.by_class[class])),
            abandoned: total(&|shard| &shard.abandoned),
            bytes_sent: total(&|shard| &shard.bytes_sent),
            in_flight: total(&|shard| &shard.in_flight),
            latency: std::array::from_fn(|bucket| total(&|shard| &shard.latency[bucket])),
            latency_sum: Duration::from_micros(micros),
        }
    }
}

/// Aligned to the pair of cache lines that processors fetch together.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct Shard {
    in_flight: Counter,
    bytes_sent: Counter,
    /// Nanoseconds would overflow within weeks on a server that holds many streams open.
    latency_micros: Counter,
    abandoned: Counter,
    by_class: [Counter; 5],
    latency: [Counter; BUCKETS],
}

impl Shard {
    pub(super) fn leave(&self) {
        self.in_flight.0.store(self.in_flight.get() - 1, Relaxed);
    }

    pub(super) fn count_bytes(&self, bytes: u64) {
        self.bytes_sent.add(bytes);
    }

    pub(super) fn count_request(&self, status: Option<StatusCode>, took: Duration) {
        match status {
            Some(status) => self.by_class[usize::from(status.as_u16() / 100).min(5) - 1].add(1),
            None => self.abandoned.add(1),
        }
        let micros = took.as_secs() * 1_000_000 + u64::from((took.subsec_nanos() + 500) / 1000);
        let bucket = BOUNDS_IN_MICROS.iter().take_while(|bound| micros > **bound).count();
        self.latency[bucket].add(1);
        self.latency_micros.add(micros);
    }
}

/// A number with one writer.
#[derive(Debug, Default)]
struct Counter(AtomicU64);

impl Counter {
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        for (bucket, bound) in LATENCY_BOUNDS.into_iter().enumerate() {
            let meter = AppCounters::default();
            let just_over = bound + Duration::from_micros(1);
            meter.enter().count_request(None, bound);
            meter.enter().count_request(None, just_over);
            let figures = meter.figures("");
            assert_eq!(figures.latency[bucket..][..2], [1, 1]);
            assert_eq!(figures.latency_sum, bound + just_over);
        }
    }

    #[test]
    fn threads_that_come_and_go_share_one_shard() {
        let meter = Arc::new(AppCounters::default());
        for _ in 0..5 {
            let meter = meter.clone();
            std::thread::spawn(move || meter.enter().count_bytes(2)).join().unwrap();
        }
        assert_eq!(meter.shards.lock().len(), 1);
        assert_eq!(meter.figures("").bytes_sent, 10);
    }
}

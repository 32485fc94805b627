//! The one bound on the descriptors that upstreams, children and streamed files make the server hold.
//!
//! It is two fifths of the descriptor limit, since a proxied request holds its client's descriptor
//! too. Each holder may have only a multiple of what is still free, so those that hold the most are
//! refused first, and some is always left for the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

static BOUND: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// An app gets this many however full the bound is: enough for a child to start.
const GUARANTEED: usize = 4;
/// How long after a refusal a share counts as saturated: long enough for a stall to show.
const SATURATION_TIMEOUT: Duration = Duration::from_secs(10);

/// One holder's part of the bound.
pub struct DescriptorShare {
    held: AtomicUsize,
    /// How many it may hold, given how many are free.
    allowance: fn(usize) -> usize,
    last_refusal: Mutex<Option<Instant>>,
}

impl DescriptorShare {
    /// For an app's open requests, its streamed files, or a child's connections to the server. Alone,
    /// it gets three quarters of the bound. One that is not bounded only counts against the others.
    pub fn of_app(is_bounded: bool) -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        BOUND.store((limit / 5 * 2) as usize, Relaxed);
        let allowance = if is_bounded { |free| GUARANTEED + free * 3 } else { |_| usize::MAX };
        Arc::new(Self { held: 0.into(), allowance, last_refusal: Mutex::new(None) })
    }

    /// For the idle connections of all apps together. Alone, they get a third of the bound.
    pub const fn of_idle_connections() -> Self {
        Self {
            held: AtomicUsize::new(0),
            allowance: |free| free / 2,
            last_refusal: Mutex::new(None),
        }
    }

    /// Counts one more, unless that would pass its share or `most`.
    pub fn try_acquire(&self, most: usize) -> bool {
        let most = most.min(self.allowed());
        if self.held.try_update(Relaxed, Relaxed, |held| (held < most).then(|| held + 1)).is_err() {
            return false;
        }
        TOTAL.fetch_add(1, Relaxed);
        true
    }

    /// The same, for a client whose connection has `open_requests`, this one included.
    ///
    /// Once the share is half used, those may be only a quarter of what is left of it. So a few
    /// HTTP/2 connections cannot take it all.
    pub fn try_acquire_for(&self, open_requests: usize, most: usize) -> bool {
        let held = self.held.load(Relaxed);
        // Each one that is taken also lowers the allowance by three.
        let left = self.allowed().saturating_sub(held) / 4;
        let has_too_many = held > left && open_requests > (left / 4).max(1);
        if !has_too_many && self.try_acquire(most) {
            return true;
        }
        *self.last_refusal.lock() = Some(Instant::now());
        false
    }

    /// Whether clients are being refused, so that those who hold a part and have stalled should
    /// give way.
    pub fn is_saturated(&self) -> bool {
        self.last_refusal.lock().is_some_and(|when| when.elapsed() < SATURATION_TIMEOUT)
    }

    fn allowed(&self) -> usize {
        (self.allowance)(BOUND.load(Relaxed).saturating_sub(TOTAL.load(Relaxed)))
    }

    /// Undoes one successful [`try_acquire`](Self::try_acquire).
    pub fn release(&self) {
        self.held.fetch_sub(1, Relaxed);
        TOTAL.fetch_sub(1, Relaxed);
    }
}

//! The one bound on the descriptors that upstreams and children make the server hold.
//!
//! It is two fifths of the descriptor limit, since a proxied request holds its client's descriptor
//! too. Each holder may have only a multiple of what is still free, so those that hold the most are
//! refused first, and some is always left for the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

static BOUND: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// An app gets this many however full the bound is: enough for a child to start.
const GUARANTEED: usize = 4;

/// One holder's part of the bound.
pub struct DescriptorShare {
    held: AtomicUsize,
    /// How many it may hold, given how many are free.
    allowance: fn(usize) -> usize,
}

impl DescriptorShare {
    /// For an app's open requests, or a child's connections to the server. Alone, it gets three
    /// quarters of the bound. One that is not bounded only counts against the others.
    pub fn of_app(is_bounded: bool) -> Arc<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        BOUND.store((limit / 5 * 2) as usize, Relaxed);
        let allowance = if is_bounded { |free| GUARANTEED + free * 3 } else { |_| usize::MAX };
        Arc::new(Self { held: 0.into(), allowance })
    }

    /// For the idle connections of all apps together. Alone, they get a third of the bound.
    pub(super) const fn of_idle_connections() -> Self {
        Self { held: AtomicUsize::new(0), allowance: |free| free / 2 }
    }

    /// Counts one more, unless that would pass its share or `most`.
    pub fn try_acquire(&self, most: usize) -> bool {
        let free = BOUND.load(Relaxed).saturating_sub(TOTAL.load(Relaxed));
        let most = most.min((self.allowance)(free));
        if self.held.try_update(Relaxed, Relaxed, |held| (held < most).then(|| held + 1)).is_err() {
            return false;
        }
        TOTAL.fetch_add(1, Relaxed);
        true
    }

    /// Undoes one successful [`try_acquire`](Self::try_acquire).
    pub fn release(&self) {
        self.held.fetch_sub(1, Relaxed);
        TOTAL.fetch_sub(1, Relaxed);
    }
}

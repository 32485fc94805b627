//! Counts responses by class of status and by time, for a route or an upstream.
//!
//! There may be hundreds of these, so the buckets are few. Any thread may write.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::executor::Histogram;

const BOUNDS_IN_MICROS: [u64; 13] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000,
];

/// How requests end: with a status of each class, where one above 599 is 5xx, or with no reply.
pub(super) const STATUS_CLASSES: [&str; 6] = ["1xx", "2xx", "3xx", "4xx", "5xx", "abandoned"];

/// A position in [`STATUS_CLASSES`].
pub(super) fn status_class(status: Option<StatusCode>) -> usize {
    status.map_or(5, |status| usize::from(status.as_u16() / 100).min(5) - 1)
}

/// Aligned to the pair of cache lines that processors fetch together.
#[derive(Default)]
#[repr(align(128))]
pub struct ResponseCounters {
    micros: AtomicU64,
    classes: [AtomicU64; STATUS_CLASSES.len()],
    buckets: [AtomicU64; BOUNDS_IN_MICROS.len() + 1],
}

impl ResponseCounters {
    /// Counts one request. With no status, it was abandoned.
    pub fn count(&self, status: Option<StatusCode>, nanoseconds: u64) {
        let micros = nanoseconds.div_ceil(1000);
        let bucket = BOUNDS_IN_MICROS.iter().take_while(|bound| micros > **bound).count();
        self.classes[status_class(status)].fetch_add(1, Relaxed);
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }
}

/// The counts at one moment, in the form that `/status` shows.
#[derive(Clone, Serialize, Deserialize)]
pub struct ResponseStats {
    pub total: u64,
    pub by_status: BTreeMap<String, u64>,
    pub(crate) latency: Histogram,
}

impl ResponseStats {
    /// The sum over `all`.
    pub fn of(all: &[&ResponseCounters]) -> Self {
        let sum = |counter: &dyn Fn(&ResponseCounters) -> &AtomicU64| -> u64 {
            all.iter().map(|counters| counter(counters).load(Relaxed)).sum()
        };
        let buckets = 0..=BOUNDS_IN_MICROS.len();
        let counts: Vec<u64> = buckets.map(|i| sum(&|it| &it.buckets[i])).collect();
        let classes = STATUS_CLASSES.into_iter().enumerate();
        Self {
            total: counts.iter().sum(),
            by_status: classes.map(|(i, name)| (name.into(), sum(&|it| &it.classes[i]))).collect(),
            latency: Histogram {
                bounds_seconds: BOUNDS_IN_MICROS.map(|micros| micros as f64 / 1e6).into(),
                counts,
                sum_seconds: sum(&|it| &it.micros) as f64 / 1e6,
            },
        }
    }
}

//! How long requests took: recorded by one thread, and published with percentiles.

use std::sync::OnceLock;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::counter::Counter;
use crate::executor::Histogram;
use crate::executor::durations::{DECADES, Durations, STEPS, bucket_of};

/// The bounds that are published.
const BOUNDS_IN_MICROS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000, 60_000_000,
];

/// In nanoseconds. A power of two, so that dividing by it is a shift.
const SUM_UNIT: u32 = 256;

/// A decade takes 256 bytes, from when it is first used.
#[derive(Debug, Default)]
pub(super) struct LatencyRecorder {
    /// In `SUM_UNIT`s. Nanoseconds would overflow within weeks on a server with many open streams.
    sum: Counter,
    decades: [OnceLock<Box<[Counter; STEPS]>>; DECADES],
}

impl LatencyRecorder {
    pub fn record(&self, nanos: u64) {
        self.sum.add(nanos / u64::from(SUM_UNIT));
        let (decade, step) = bucket_of(nanos);
        match self.decades[decade].get() {
            Some(steps) => steps[step].add(1),
            None => self.start_decade(decade, step),
        }
    }

    #[cold]
    #[inline(never)]
    fn start_decade(&self, decade: usize, step: usize) {
        self.decades[decade].get_or_init(Box::default)[step].add(1);
    }

    /// The sum over `recorders`.
    pub fn read<'a>(recorders: impl Iterator<Item = &'a Self> + Clone) -> Durations {
        let sum: Duration = recorders.clone().map(|it| Duration::from_nanos(it.sum.get())).sum();
        let decades = recorders.flat_map(|recorder| recorder.decades.iter().enumerate());
        let used = decades.filter_map(|(decade, steps)| Some((decade, steps.get()?)));
        let counts =
            used.flat_map(|(decade, steps)| (decade * STEPS..).zip(steps.iter().map(Counter::get)));
        Durations::new(counts, sum * SUM_UNIT)
    }
}

/// In the buckets that are published.
pub(super) fn histogram(latency: &Durations) -> Histogram {
    latency.coarse(&BOUNDS_IN_MICROS.map(Duration::from_micros))
}

/// As that histogram and three percentiles.
pub(super) fn serialize<S: Serializer>(latency: &Durations, to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Published {
        #[serde(flatten)]
        histogram: Histogram,
        p50_seconds: Option<f64>,
        p90_seconds: Option<f64>,
        p99_seconds: Option<f64>,
    }
    let [p50_seconds, p90_seconds, p99_seconds] = [50, 90, 99].map(|it| latency.percentile(it));
    Published { histogram: histogram(latency), p50_seconds, p90_seconds, p99_seconds }.serialize(to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_published_bound_is_exact() {
        for (bucket, micros) in BOUNDS_IN_MICROS.into_iter().enumerate() {
            let recorder = LatencyRecorder::default();
            recorder.record(micros * 1000);
            recorder.record(micros * 1000 - 1);
            let histogram = histogram(&LatencyRecorder::read([&recorder].into_iter()));
            assert_eq!(histogram.counts[bucket..][..2], [1, 1]);
            assert_eq!((histogram.sum_seconds * 1e6).round() as u64, 2 * micros);
        }
    }
}

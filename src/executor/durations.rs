//! Histograms of durations: a fine one for percentiles, and the coarse one that is published.
//!
//! The fine one has 32 buckets for each power of ten from 1 µs to 1,000 s, none more than 9% wide.
//! A percentile is the middle of its bucket, and so within 5%. The bounds are round numbers, so the
//! few buckets that `/status` and Prometheus get are exact sums of these.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) const DECADES: usize = 9;
pub(crate) const STEPS: usize = 32;
/// The bounds within a decade. In the first, the unit is 10 ns.
const BOUNDS: [u64; STEPS + 1] = [
    100, 107, 115, 123, 132, 142, 152, 163, 175, 188, 202, 217, 233, 250, 266, 283, 300, 323, 348,
    374, 403, 433, 465, 500, 532, 565, 600, 653, 711, 774, 843, 918, 1000,
];

/// The step that each value of a decade falls in.
static STEP_OF: [u8; 1000] = {
    let (mut table, mut value, mut step) = ([0; 1000], 0, 0);
    while value < table.len() {
        if value as u64 == BOUNDS[step + 1] {
            step += 1;
        }
        table[value] = step as u8;
        value += 1;
    }
    table
};

/// The decade and the step of a duration's bucket.
#[inline]
pub(crate) fn bucket_of(nanos: u64) -> (usize, usize) {
    let mut value = nanos / 10;
    for decade in 0..DECADES {
        if let Some(&step) = STEP_OF.get(value as usize) {
            return (decade, usize::from(step) % STEPS);
        }
        value /= 10;
    }
    (DECADES - 1, STEPS - 1)
}

fn bounds_in_nanos(bucket: usize) -> [u64; 2] {
    let (unit, step) = (10_u64.pow(1 + (bucket / STEPS % DECADES) as u32), bucket % STEPS);
    [BOUNDS[step] * unit, BOUNDS[step + 1] * unit]
}

/// A fine histogram that has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Durations {
    /// Each bucket that is not empty, and its count, in order.
    counts: Vec<(usize, u64)>,
    sum: Duration,
}

impl Durations {
    /// From buckets in any order, numbered `decade * STEPS + step`, which may come more than once.
    pub fn new(counts: impl IntoIterator<Item = (usize, u64)>, sum: Duration) -> Self {
        let mut all = [0; DECADES * STEPS];
        for (bucket, count) in counts {
            all[bucket % (DECADES * STEPS)] += count;
        }
        Self { counts: all.into_iter().enumerate().filter(|(_, count)| *count > 0).collect(), sum }
    }

    pub fn add(&mut self, other: &Self) {
        let counts = self.counts.iter().chain(&other.counts).copied();
        *self = Self::new(counts, self.sum.saturating_add(other.sum));
    }

    /// What has been gained since an `earlier` reading.
    pub fn since(&self, earlier: &Self) -> Self {
        let gains = self.counts.iter().map(|&(bucket, count)| {
            let before = earlier.counts.binary_search_by_key(&bucket, |(bucket, _)| *bucket);
            (bucket, count.saturating_sub(before.map_or(0, |found| earlier.counts[found].1)))
        });
        Self::new(gains, self.sum.saturating_sub(earlier.sum))
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|(_, count)| count).sum()
    }

    /// In seconds.
    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.sum.as_secs_f64() / self.count() as f64)
    }

    /// The seconds that `percent` of them did not exceed.
    pub fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut so_far) = ((self.count() * percent).div_ceil(100), 0);
        let (bucket, _) = self.counts.iter().find(|(_, count)| {
            so_far += count;
            so_far >= rank
        })?;
        let [low, high] = bounds_in_nanos(*bucket);
        Some((low + high) as f64 / 2e9)
    }

    /// The same in few buckets. Each of `bounds` must be a fine bucket's too.
    pub fn coarse(&self, bounds: &[Duration]) -> Histogram {
        let mut counts = vec![0; bounds.len() + 1];
        for (bucket, count) in &self.counts {
            let high = Duration::from_nanos(bounds_in_nanos(*bucket)[1]);
            counts[bounds.partition_point(|bound| *bound < high)] += count;
        }
        let bounds_seconds = bounds.iter().map(Duration::as_secs_f64).collect();
        Histogram { bounds_seconds, counts, sum_seconds: self.sum.as_secs_f64() }
    }
}

/// A histogram of durations, as `/status` shows it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Histogram {
    pub bounds_seconds: Vec<f64>,
    /// Not cumulative. The last bucket has no upper bound.
    pub counts: Vec<u64>,
    pub sum_seconds: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(nanos: impl IntoIterator<Item = u64> + Clone) -> Durations {
        let buckets = nanos.clone().into_iter().map(bucket_of);
        let sum = nanos.into_iter().map(Duration::from_nanos).sum();
        Durations::new(buckets.map(|(decade, step)| (decade * STEPS + step, 1)), sum)
    }

    #[track_caller]
    fn assert_near(seconds: Option<f64>, nanos: u64) {
        let ratio = seconds.unwrap() * 1e9 / nanos as f64;
        assert!((0.95..1.05).contains(&ratio), "{seconds:?} for {nanos} ns");
    }

    #[test]
    fn both_ends_of_every_bucket_are_within_five_percent() {
        for [low, high] in (0..DECADES * STEPS).map(bounds_in_nanos) {
            assert_near(of([low]).percentile(50), low);
            assert_near(of([high - 1]).percentile(50), high - 1);
        }
        assert_eq!(of([0, 1, u64::MAX]).count(), 3);
    }

    #[test]
    fn percentiles_are_of_what_was_added_since() {
        let millis = (1..=1000).map(|millis| millis * 1_000_000);
        let gain = of(millis.chain([7; 5000])).since(&of([7; 5000]));
        for percent in [50, 90, 99] {
            assert_near(gain.percentile(percent), percent * 10_000_000);
        }
        assert_eq!((gain.mean(), of([]).mean(), of([]).percentile(50)), (Some(0.5005), None, None));
    }
}

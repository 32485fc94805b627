//! Counts one version's requests by the route that they took.
//!
//! A route is only a number here. The app has the patterns, and they are joined when they are read.
//! I/O threads count in different stripes, so that they seldom share a cache line.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::responses::{ResponseCounters, ResponseStats};
use crate::api::MAX_ROUTES;

/// Stands for all the routes past the limit.
const OTHER: &str = "(other)";
const STRIPES: usize = 16;

thread_local! {
    static NOTED: Cell<Option<usize>> = const { Cell::new(None) };
    static STRIPE: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Relaxed) % STRIPES
    };
}

/// Says which route the request that is being polled took. A response could carry that only in an
/// extension, which allocates. The request's `Mount` takes it when the poll returns.
pub fn note_route(number: Option<usize>) {
    NOTED.set(number);
}

type Stripe = [OnceLock<Arc<ResponseCounters>>; MAX_ROUTES + 1];

/// The counters of one version's routes.
#[derive(Default)]
pub struct RouteCounters([OnceLock<Box<Stripe>>; STRIPES]);

impl RouteCounters {
    /// The counters of the route that has just been noted on this thread, if one has.
    #[inline]
    pub fn take_noted(&self) -> Option<Arc<ResponseCounters>> {
        let number = NOTED.take()?.min(MAX_ROUTES);
        let stripe = &self.0[STRIPE.with(|stripe| *stripe)];
        let stripe = stripe.get_or_init(|| Box::new([const { OnceLock::new() }; _]));
        Some(stripe[number].get_or_init(Arc::default).clone())
    }

    /// By pattern, those that have had a request. Routes for different methods may share one.
    pub fn stats(&self, patterns: &[String]) -> BTreeMap<String, ResponseStats> {
        let mut by_pattern = BTreeMap::<&str, Vec<&ResponseCounters>>::new();
        for stripe in self.0.iter().filter_map(OnceLock::get) {
            let patterns = patterns.iter().take(MAX_ROUTES).map(String::as_str);
            for (pattern, slot) in patterns.zip(&**stripe).chain([(OTHER, &stripe[MAX_ROUTES])]) {
                if let Some(counters) = slot.get() {
                    by_pattern.entry(pattern).or_default().push(counters);
                }
            }
        }
        by_pattern.into_iter().map(|(name, all)| (name.into(), ResponseStats::of(&all))).collect()
    }
}

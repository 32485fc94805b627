//! An app's own counters, gauges and readiness checks.
//!
//! The container only ever reads stored values, so it runs none of the app's code. A function that
//! the app registers is called on a thread of its own, and may hang or panic there.

mod callback;
mod registry;
mod report;
mod series;

#[cfg(feature = "async")]
pub(super) use callback::TIMEOUT;
pub(super) use registry::Registry;
pub use report::{Check, MAX_ROUTES, MetricKind, MetricsReport, Sample};
pub use series::{Counter, Gauge, GaugeGuard, Timer};

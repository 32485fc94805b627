//! The figures that belong to one version of an app, whatever its kind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::{Check, MetricKind, MetricsReport, Sample};
use crate::telemetry::ResponseStats;

/// Its fields are among those of an app in `/status`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AppMetrics {
    /// The app's own.
    pub metrics: Vec<Sample>,
    pub checks: BTreeMap<String, Check>,
    /// By pattern.
    pub routes: BTreeMap<String, ResponseStats>,
    /// By address.
    pub upstreams: BTreeMap<String, UpstreamStats>,
    /// By number, for the `WebApp` to fill in `routes` from its counters.
    #[serde(skip)]
    pub patterns: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UpstreamStats {
    /// Whether it has answered since it last failed.
    pub healthy: bool,
    /// Those that were given to it. One that moves on to another upstream counts in both.
    pub requests: u64,
    pub failures: u64,
    pub open: u64,
    /// Timed until the head had come.
    pub responses: ResponseStats,
}

impl From<MetricsReport> for AppMetrics {
    fn from(MetricsReport { metrics, checks, routes }: MetricsReport) -> Self {
        Self { metrics, checks, patterns: routes, ..Self::default() }
    }
}

impl AppMetrics {
    /// The name of a readiness check that is failing.
    pub fn failing_check(&self) -> Option<&str> {
        self.checks.iter().find_map(|(name, check)| check.error.as_ref().map(|_| &**name))
    }

    /// For figures that are no longer fresh: the gauges go, the checks fail, and the totals stand.
    pub(super) fn expire(&mut self, why: &str) {
        self.metrics.retain(|sample| sample.kind == MetricKind::Counter);
        self.checks.values_mut().for_each(|check| check.error = Some(why.into()));
    }
}

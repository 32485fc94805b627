//! What an app tells the container of its metrics. It crosses the ABI as JSON, so a field is never
//! renamed, and a new one needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Routes with a higher number than this allows are counted together.
pub const MAX_ROUTES: usize = 200;

/// An app's metrics at one moment.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MetricsReport {
    /// In order of name and labels.
    pub metrics: Vec<Sample>,
    /// By name.
    pub checks: BTreeMap<String, Check>,
    /// The pattern of each route, by its number.
    pub routes: Vec<String>,
}

impl MetricsReport {
    /// As it crosses the ABI.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has only numbers and text")
    }

    /// A library from before there were metrics gives nothing, and so has none.
    pub fn from_json(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }
}

/// One series and its value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// Valid for Prometheus.
    pub name: String,
    /// It agrees with the name.
    pub kind: MetricKind,
    /// What it measures.
    pub help: String,
    /// None is called `app`.
    pub labels: BTreeMap<String, String>,
    /// Finite.
    pub value: f64,
}

/// Whether a series only grows.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricKind {
    /// It does, and its name ends in `_total`.
    Counter,
    /// It goes up and down.
    Gauge,
}

/// How a readiness check last ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    /// `None` if it passed.
    pub error: Option<String>,
}

//! The parts of the server's conf that apply to every app. A reload replaces them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blocking::{Executors, NamedExecutor};
use crate::config::Section;
use crate::exchange::compress::CompressionConfig;

#[derive(Default)]
pub struct SharedConfig {
    /// `default` is always there.
    pub executors: Executors,
    pub compression: CompressionConfig,
    /// For an app that sets no limit of its own.
    pub max_body_size: u64,
    pub child: ChildConfig,
    pub tenants: parking_lot::Mutex<Vec<String>>,
}

impl SharedConfig {
    pub fn executor(&self, name: &str) -> &Arc<NamedExecutor> {
        or_default(&self.executors, name)
    }
}

/// The same, in the form that goes to an isolated app's process.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChildConfig {
    pub executors: BTreeMap<String, Section>,
    pub compression: Section,
    pub io_threads: usize,
    pub log_level: String,
}

impl ChildConfig {
    pub fn executor(&self, name: &str) -> &Section {
        or_default(&self.executors, name)
    }
}

/// A reload may drop an executor while a version that names it is still serving.
fn or_default<'a, T>(executors: &'a BTreeMap<String, T>, name: &str) -> &'a T {
    executors.get(name).unwrap_or_else(|| &executors["default"])
}

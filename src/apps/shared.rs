//! The parts of the server's conf that apply to every app. A reload replaces them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::blocking::Executors;
use crate::config::Document;
use crate::exchange::compress::CompressionConfig;

#[derive(Default)]
pub struct SharedConfig {
    /// `default` is always there.
    pub executors: Executors,
    pub compression: CompressionConfig,
    /// For an app that sets no limit of its own.
    pub max_body_size: u64,
    pub child: ChildConfig,
}

/// The same, in the form that goes to an isolated app's process.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ChildConfig {
    pub executors: BTreeMap<String, Document>,
    pub compression: Document,
    pub io_threads: usize,
    pub scheduling: bool,
    pub log_level: String,
}

impl ChildConfig {
    /// A reload may drop an executor while a version that names it is still serving.
    pub fn executor(&self, name: &str) -> &Document {
        self.executors.get(name).unwrap_or_else(|| &self.executors["default"])
    }
}

//! The keys of an isolated app, and what the rest of the conf means for its child.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Section, Tuning};
use crate::apps::process::SupervisorConfig;
use crate::apps::proxy::ProxyLimits;
use crate::config::{Result, Table};

/// The settings of an app that has `isolation = "process"`.
pub struct Settings {
    pub(super) supervision: SupervisorConfig,
    pub(super) limits: ProxyLimits,
    /// The app's `[files]`.
    pub files: Section,
}

impl Settings {
    /// Reads an app's table. `None` if the app is not isolated.
    pub fn read(table: &mut Table) -> Result<Option<Self>> {
        if table.choice("isolation", &[("none", false), ("process", true)])? != Some(true) {
            return Ok(None);
        }
        if table.has("upstream") || table.has("command") {
            let problem = "is set for an upstream app, which has a process of its own already";
            return Err(table.error("isolation", problem, "remove it"));
        }
        // In the server's own process a handler may take any time, so these are generous.
        let usual = ProxyLimits {
            reply_timeout: Duration::from_secs(3600),
            stream_timeout: Duration::from_secs(24 * 3600),
            ..ProxyLimits::default()
        };
        Ok(Some(Self {
            supervision: SupervisorConfig::read(table)?,
            limits: ProxyLimits::read_over(table, usual)?,
            files: table.section("files", Section::copy)?,
        }))
    }
}

/// The parts of the server's conf that apply inside children.
#[derive(Clone)]
pub struct Provisions {
    /// By name. `default` is always there.
    pub executors: BTreeMap<String, Section>,
    pub compression: Section,
    pub io_threads: usize,
}

impl Provisions {
    /// For an app that names `executor`, which a reload may have dropped.
    pub fn tuning(&self, executor: &str) -> Tuning {
        Tuning {
            executor: self.executors.get(executor).unwrap_or(&self.executors["default"]).clone(),
            compression: self.compression.clone(),
            io_threads: self.io_threads,
            log_level: log::max_level().to_string(),
        }
    }
}

//! The keys of an isolated app.

use std::time::Duration;

use crate::apps::process::SupervisorConfig;
use crate::apps::proxy::ProxyLimits;
use crate::config::{Document, Result, Table};

/// The settings of an app that has `isolation = "process"`.
#[derive(Clone)]
pub struct IsolationConfig {
    pub(super) supervisor: SupervisorConfig,
    pub(super) limits: ProxyLimits,
    /// The app's `[files]`.
    pub(super) files: Document,
}

impl IsolationConfig {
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
        let (reply, stream) = (Duration::from_secs(3600), Duration::from_secs(24 * 3600));
        Ok(Some(Self {
            supervisor: SupervisorConfig::read(table)?,
            limits: ProxyLimits::read(table, reply, stream)?,
            files: table.section("files", Document::unchecked)?,
        }))
    }
}

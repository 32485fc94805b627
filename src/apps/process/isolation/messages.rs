//! What a server and its child say to each other.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sessions::SessionCall;
use crate::apps::blocking::ExecutorStats;
use crate::apps::{AppSpec, Handlers};
use crate::config::Document;
use crate::executor::Running;
use crate::telemetry::LogEvent;

/// How often the child reports.
pub const REPORT_INTERVAL: Duration = Duration::from_millis(200);

/// From the child.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Answered with a [`Setup`] and a `ChildConfig`.
    Setup,
    /// These paths of `public/` may be served without asking the app. Answered with `()`.
    Unrouted(HashSet<String>),
    /// Its executor's figures. Answered with the `ChildConfig` in force.
    Report(Box<ExecutorStats>, Vec<Running>),
    /// Answered with whether the server is stopping this child.
    MayStop,
    /// Answered with what the store said.
    Session(SessionCall),
    /// Not answered.
    Log(LogEvent),
}

/// What a version of an app is made from. Every start of its child gets the same.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub spec: AppSpec,
    pub handlers: Handlers,
    /// The app's `[files]`.
    pub files: Document,
}

impl Setup {
    /// What reports call the child's executor.
    pub fn executor_name(&self) -> String {
        format!("{}/{}", self.spec.executor, self.spec.name)
    }
}

//! What operators are told of an app.

use std::path::PathBuf;

use serde::Serialize;

use super::AppName;
use crate::apps::process::ProcessStatus;

/// What an app is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AppState {
    /// Serving. If its `error` is set, an earlier version is.
    Running,
    Starting,
    Failed,
    /// Stopped by an operator.
    Stopped,
    /// Source code, which is not served.
    Unbuilt,
}

/// An app, as `/status` shows it.
#[derive(Clone, Debug, Serialize)]
pub struct AppStatus {
    #[serde(skip)]
    pub name: AppName,
    pub path: String,
    pub host: Option<String>,
    pub state: AppState,
    pub kind: Option<&'static str>,
    /// Set for an app that has handlers.
    pub executor: Option<String>,
    pub source: Option<PathBuf>,
    /// Set for an app that runs in a process that the server started.
    pub process: Option<ProcessStatus>,
    /// How many versions have started.
    pub version: u64,
    /// Why the latest version did not start.
    pub error: Option<String>,
}

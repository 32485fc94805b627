//! What came of a reload, as its reply, `/status` and the log give it.

use std::fmt;

use serde::Serialize;

use super::ServerError;
use crate::config::redact;
use crate::deploy::{AppState, AppStatus, Snapshot};

#[derive(Clone, Serialize)]
pub(super) struct ReloadReport {
    /// When it ended, in UTC.
    pub time: String,
    pub outcome: Outcome,
    /// What was not done, and why.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Applied,
    /// The conf is in force, but for the problems.
    Partial,
    /// Nothing has changed.
    Refused,
}

impl ReloadReport {
    pub fn refused(error: &ServerError) -> Self {
        Self::new(Outcome::Refused, vec![error.to_string()])
    }

    /// For a conf that was taken. `fixed_keys` are those whose change needs a restart.
    pub fn taken(fixed_keys: &[&str], deployed: &Snapshot) -> Self {
        let needs_restart = |key| format!("the change to {key} takes effect at the next start");
        let mut problems = Vec::from_iter(fixed_keys.iter().map(needs_restart));
        problems.extend(deployed.unreadable.iter().cloned());
        problems.extend(deployed.apps.iter().filter_map(problem));
        Self::new(if problems.is_empty() { Outcome::Applied } else { Outcome::Partial }, problems)
    }

    fn new(outcome: Outcome, problems: Vec<String>) -> Self {
        let problems = problems.iter().map(|problem| redact(problem)).collect();
        Self { time: format!("{:.3}", jiff::Timestamp::now()), outcome, problems }
    }

    pub fn log(&self) {
        match self.outcome {
            Outcome::Applied => {}
            Outcome::Partial => tracing::warn!("{self}"),
            Outcome::Refused => tracing::error!("{self}"),
        }
    }
}

fn problem(app: &AppStatus) -> Option<String> {
    let name = &app.name;
    match (app.state, &app.error) {
        _ if app.is_changing => Some(format!("the files of {name} are still changing")),
        (AppState::Running, Some(error)) => Some(format!("{name} keeps its old version: {error}")),
        (AppState::Failed | AppState::Waiting, Some(error)) => {
            Some(format!("{name} did not start: {error}"))
        }
        _ => None,
    }
}

impl fmt::Display for ReloadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problems = self.problems.join("; ");
        match self.outcome {
            Outcome::Applied => write!(f, "reloaded"),
            Outcome::Partial => write!(f, "reloaded only in part: {problems}"),
            Outcome::Refused => write!(f, "not reloaded, and nothing has changed: {problems}"),
        }
    }
}

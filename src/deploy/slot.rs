//! One app over time: what is wanted, what is starting, and what is serving.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::AppName;
use super::scan::Recipe;
use super::version::{Order, Refusal, Version};
use crate::upstream::ProcessStatus;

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

type Attempt = JoinHandle<Result<Version, Refusal>>;

#[derive(Default)]
pub(super) struct Slot {
    /// As last scanned. `None` once the app has gone.
    pub wanted: Option<Recipe>,
    /// Two scans in a row agreed on `wanted`, so it is not in the middle of being copied.
    pub is_settled: bool,
    /// The recipe that was last started, or tried.
    pub tried: Option<Recipe>,
    pub is_stopped: bool,
    pub running: Option<Version>,
    pub refusal: Option<Refusal>,
    attempt: Option<(Attempt, Instant)>,
    versions: u64,
}

impl Slot {
    pub fn observe(&mut self, recipe: Option<Recipe>, is_trusted: bool) {
        self.is_settled = is_trusted || recipe == self.wanted;
        self.wanted = recipe;
    }

    pub fn is_starting(&self) -> bool {
        self.attempt.is_some()
    }

    /// The recipe to start now, if any.
    pub fn due(&self) -> Option<&Recipe> {
        let is_due =
            self.is_settled && !self.is_stopped && !self.is_starting() && self.wanted != self.tried;
        self.wanted.as_ref().filter(|_| is_due)
    }

    pub fn begin(&mut self, order: Order) {
        self.tried = Some(order.recipe.clone());
        let name = order.name.clone();
        match thread::Builder::new()
            .name("deploy-start".into())
            .spawn(move || Version::start(&order))
        {
            Ok(attempt) => self.attempt = Some((attempt, Instant::now())),
            Err(error) => self.refuse(&name, format!("cannot start a thread: {error}").into()),
        }
    }

    /// Takes the result of a start that has ended. A version that it replaces goes to `retired`.
    pub fn collect(
        &mut self,
        name: &AppName,
        timeout: Duration,
        retired: &mut Vec<Version>,
    ) -> bool {
        let is_over = |(attempt, since): &mut (Attempt, Instant)| {
            attempt.is_finished() || since.elapsed() > timeout
        };
        let Some((attempt, since)) = self.attempt.take_if(is_over) else { return false };
        // One that is abandoned is stopped by its own thread, should it ever finish.
        let started = match attempt.is_finished() {
            true => attempt.join().unwrap_or_else(|_| Err("it panicked while starting".into())),
            false => {
                Err(format!("it did not start within {timeout:?} (deploy.start_timeout)").into())
            }
        };
        match started {
            Ok(version) if self.is_stopped => retired.push(version),
            Ok(version) => {
                let verb = if self.running.is_some() { "redeployed" } else { "deployed" };
                let (kind, path) = (version.kind, name.context_path());
                tracing::info!("{verb} {name} at {path}/ ({kind}) in {:.0?}", since.elapsed());
                self.versions += 1;
                self.refusal = None;
                retired.extend(self.running.replace(version));
            }
            Err(refusal) => self.refuse(name, refusal),
        }
        true
    }

    fn refuse(&mut self, name: &AppName, refusal: Refusal) {
        match (&refusal, self.running.is_some()) {
            (Refusal::Unbuilt(reason), false) => tracing::info!("{name} is not served: {reason}"),
            (Refusal::Failed(reason), false) => tracing::error!("{name} is not deployed: {reason}"),
            (Refusal::Unbuilt(reason) | Refusal::Failed(reason), true) => {
                tracing::error!(
                    "{name} is not redeployed, and its old version is still serving: {reason}"
                );
            }
        }
        self.refusal = Some(refusal);
    }

    pub fn state(&self) -> AppState {
        match &self.refusal {
            _ if self.running.is_some() => AppState::Running,
            _ if self.is_stopped => AppState::Stopped,
            Some(Refusal::Unbuilt(_)) => AppState::Unbuilt,
            Some(Refusal::Failed(_)) => AppState::Failed,
            None => AppState::Starting,
        }
    }

    pub fn status(&self, name: &AppName) -> AppStatus {
        let running = self.running.as_ref();
        let source = self.wanted.as_ref().and_then(|recipe| recipe.source.as_ref());
        AppStatus {
            name: name.clone(),
            path: Some(name.context_path()).filter(|path| !path.is_empty()).unwrap_or("/".into()),
            host: name.host.clone(),
            state: self.state(),
            kind: running.map(|version| version.kind),
            executor: running.and_then(Version::executor).map(Into::into),
            source: source.map(|source| source.path.clone()),
            process: running.and_then(|version| version.behind()?.process()),
            version: self.versions,
            error: self.refusal.clone().map(|(Refusal::Unbuilt(why) | Refusal::Failed(why))| why),
        }
    }
}

//! One app over time: what is wanted, what is starting, and what is serving.

use std::time::{Duration, Instant};

use super::debounce::Debounce;
use super::scan::{Source, Sources};
use super::version::{StartError, Version};
use super::{AppName, AppState, AppStatus};

#[derive(Default)]
pub(super) struct Deployment {
    /// As last scanned. `None` once the app has gone.
    wanted: Option<Sources>,
    /// Set while the files of `wanted` may be in the middle of being copied or removed.
    change: Option<Debounce>,
    /// What the latest start was made from, whether or not it succeeded.
    pub tried: Option<Sources>,
    /// When the start that is under way began.
    pub starting_since: Option<Instant>,
    pub is_stopped: bool,
    pub serving: Option<Version>,
    pub error: Option<StartError>,
    /// How many versions have started.
    pub versions: u64,
}

impl Deployment {
    /// Takes in a scan, and says whether that changed anything. A change to the conf counts at
    /// once. One on disk counts when it has ended, or at once if it `is_complete`.
    pub fn update(
        &mut self,
        found: Option<Sources>,
        is_complete: bool,
        scan_interval: Option<Duration>,
    ) -> bool {
        let (is_changed, was_changing) = (found != self.wanted, self.is_changing());
        if is_complete {
            self.change = None;
        } else if source_of(&found) != source_of(&self.wanted) {
            self.change = Some(Debounce::begin());
        }
        self.wanted = found;
        let served = self.serving.as_ref().and_then(|version| version.source.as_ref());
        let new_folder = source_of(&self.wanted).filter(|source| {
            !source.is_zip && !served.is_some_and(|served| served.is_same_as(source))
        });
        self.change.take_if(|change| match new_folder {
            Some(folder) => change.has_tree_settled(&folder.path),
            None => change.has_settled(scan_interval),
        });
        is_changed || was_changing != self.is_changing()
    }

    pub fn is_changing(&self) -> bool {
        self.change.is_some()
    }

    /// Whether it has been removed, and no start of it is under way.
    pub fn is_gone(&self) -> bool {
        self.wanted.is_none() && !self.is_changing() && self.starting_since.is_none()
    }

    /// What to start now, if anything.
    pub fn due(&self) -> Option<&Sources> {
        let is_due = !self.is_changing()
            && !self.is_stopped
            && self.starting_since.is_none()
            && self.wanted != self.tried;
        self.wanted.as_ref().filter(|_| is_due)
    }

    pub fn fail(&mut self, name: &AppName, error: StartError) {
        let reason = error.reason();
        match error {
            _ if self.serving.is_some() => tracing::error!(
                "{name} is not redeployed, and its old version is still serving: {reason}"
            ),
            StartError::Unbuilt(_) => tracing::info!("{name} is not served: {reason}"),
            StartError::Failed(_) => tracing::error!("{name} is not deployed: {reason}"),
        }
        self.error = Some(error);
    }

    /// Once the deployer `is_closed`, nothing is waited for.
    pub fn status(&self, name: &AppName, is_closed: bool) -> AppStatus {
        let serving = self.serving.as_ref();
        AppStatus {
            name: name.clone(),
            path: format!("/{}", name.context_path().trim_start_matches('/')),
            host: name.host.clone(),
            state: match &self.error {
                _ if serving.is_some() => AppState::Running,
                _ if self.is_stopped => AppState::Stopped,
                Some(StartError::Unbuilt(_)) => AppState::Unbuilt,
                Some(StartError::Failed(_)) => AppState::Failed,
                None => AppState::Starting,
            },
            kind: serving.map(|version| version.code.kind()),
            executor: serving.and_then(|version| version.app.executor()),
            source: source_of(&self.wanted).map(|source| source.path.clone()),
            app: serving.map(|version| version.app.clone()),
            version: self.versions,
            error: self.error.as_ref().map(|error| error.reason().into()),
            is_starting: !is_closed && (self.starting_since.is_some() || self.due().is_some()),
            is_changing: !is_closed && self.is_changing(),
        }
    }
}

fn source_of(sources: &Option<Sources>) -> Option<&Source> {
    sources.as_ref()?.source.as_ref()
}

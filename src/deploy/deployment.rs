//! One app over time: what is wanted, what is starting and what is serving, and its published status.
//!
//! A change on disk counts once it has ended, so that half a copy is not deployed. The whole tree is
//! read only while a folder that is new, or has been replaced, waits to be deployed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::AppName;
use super::scan::{Source, Sources};
use super::version::{StartError, Version};
use crate::apps::{ProcessStatus, WebApp};
use crate::sys::FileStamp;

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

/// How long a zip, a library or an absence must stay as it is: a little under one usual scan.
const FILE_QUIET_PERIOD: Duration = Duration::from_millis(200);
/// How long a whole tree must. A copy pauses between files.
const TREE_QUIET_PERIOD: Duration = Duration::from_millis(450);
/// How many of a tree's entries are looked at.
const MAX_ENTRIES: usize = 200_000;

/// A change that has been seen, and may still be going on.
pub(super) struct Debounce {
    since: Instant,
    tree_hash: Option<u64>,
}

impl Debounce {
    pub fn begin() -> Self {
        Self { since: Instant::now(), tree_hash: None }
    }

    /// Whether it is over, given that a scan has just found no further change.
    pub fn has_settled(&self, scan_interval: Option<Duration>) -> bool {
        let period = scan_interval.map_or(Duration::MAX, |interval| interval * 4 / 5);
        self.since.elapsed() >= period.min(FILE_QUIET_PERIOD)
    }

    /// Whether it is over, judging by the whole tree at `root`.
    pub fn has_tree_settled(&mut self, root: &Path) -> bool {
        let hash = Some(hash_tree(root));
        if self.tree_hash != hash {
            *self = Self { since: Instant::now(), tree_hash: hash };
        }
        self.since.elapsed() >= TREE_QUIET_PERIOD
    }
}

/// Changes when anything in a tree is added, removed or written. Links are not followed.
fn hash_tree(root: &Path) -> u64 {
    let (mut hasher, mut folders) = (DefaultHasher::new(), vec![root.to_owned()]);
    let mut room = MAX_ENTRIES;
    while let Some(folder) = folders.pop().filter(|_| room > 0) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let Ok(file) = entry.metadata() else { continue };
            (entry.file_name(), FileStamp::of(&file)).hash(&mut hasher);
            if file.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    hasher.finish()
}

/// Every app, and every version that has yet to stop.
#[derive(Default)]
pub struct Snapshot {
    /// In order of host and name.
    pub apps: Vec<AppStatus>,
    /// Oldest first.
    pub draining: Vec<DrainingStatus>,
}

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
#[derive(Clone, Serialize)]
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
    /// The version that is serving. It is shown as its process, if it has one.
    #[serde(rename = "process", serialize_with = "process_of")]
    pub app: Option<Arc<WebApp>>,
    /// How many versions have started.
    pub version: u64,
    /// Why the latest version did not start.
    pub error: Option<String>,
    /// Whether a version is starting, or is about to.
    #[serde(skip)]
    pub(super) is_starting: bool,
    /// Whether its files may be in the middle of being copied or removed.
    #[serde(skip)]
    pub is_changing: bool,
}

impl AppStatus {
    /// Set for an app that runs in a process that the server started.
    pub fn process(&self) -> Option<ProcessStatus> {
        self.app.as_ref()?.process()
    }
}

/// A version that takes no new requests, and has not yet stopped.
#[derive(Clone)]
pub struct DrainingStatus {
    pub name: AppName,
    pub kind: &'static str,
    pub version: u64,
    pub since: Instant,
    pub app: Arc<WebApp>,
}

impl Serialize for DrainingStatus {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shown = serde_json::json!({
            "app": self.name.to_string(),
            "kind": self.kind,
            "version": self.version,
            "age_seconds": self.since.elapsed().as_secs_f64(),
            "process": self.app.process(),
        });
        shown.serialize(serializer)
    }
}

fn process_of<S: serde::Serializer>(
    app: &Option<Arc<WebApp>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    app.as_ref().and_then(|app| app.process()).serialize(serializer)
}

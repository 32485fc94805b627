//! One app over time: what is wanted, what is starting, and what is serving.

use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::order::{Order, Refusal};
use super::scan::{Recipe, Source};
use super::unrest::{Fingerprint, Unrest};
use super::version::Version;
use super::{AppName, AppState, AppStatus};

type Attempt = JoinHandle<Result<Version, Refusal>>;

#[derive(Default)]
pub(super) struct Slot {
    /// As last scanned. `None` once the app has gone.
    pub wanted: Option<Recipe>,
    /// Set while the files of `wanted` may be in the middle of being copied or removed.
    unrest: Option<Unrest>,
    /// The recipe that was last started, or tried.
    pub tried: Option<Recipe>,
    pub is_stopped: bool,
    pub running: Option<Version>,
    pub refusal: Option<Refusal>,
    attempt: Option<(Attempt, Instant)>,
    versions: u64,
}

impl Slot {
    /// Takes in a scan. A change to the conf counts at once, and one on disk when it has ended.
    pub fn observe(
        &mut self,
        recipe: Option<Recipe>,
        is_trusted: bool,
        interval: Option<Duration>,
    ) {
        let is_changed = source_of(recipe.as_ref()) != source_of(self.wanted.as_ref());
        self.wanted = recipe;
        if is_trusted {
            self.unrest = None;
        } else if is_changed {
            self.unrest = Some(Unrest::begin());
        } else if self.arriving_folder().is_none() {
            self.unrest.take_if(|unrest| unrest.is_over(interval));
        }
    }

    /// A folder that is new or has been replaced, until its whole tree has stopped changing.
    pub fn arriving_folder(&self) -> Option<&Path> {
        let source = source_of(self.wanted.as_ref())?;
        let served = self.running.as_ref().and_then(|version| version.source.as_ref());
        let is_served = served.is_some_and(|served| served.is_same_as(source));
        (!self.is_settled() && !source.is_zip && !is_served).then_some(&source.path)
    }

    /// Takes in a look at the [arriving folder](Self::arriving_folder).
    pub fn observe_tree(&mut self, tree: Fingerprint) {
        self.unrest.take_if(|unrest| unrest.is_over_with(tree));
    }

    pub fn is_settled(&self) -> bool {
        self.unrest.is_none()
    }

    /// The versions that have started. A start that is still under way is abandoned.
    pub fn into_versions(self) -> impl Iterator<Item = Version> {
        let ended = self.attempt.filter(|(attempt, _)| attempt.is_finished());
        self.running.into_iter().chain(ended.and_then(|(attempt, _)| attempt.join().ok()?.ok()))
    }

    pub fn is_starting(&self) -> bool {
        self.attempt.is_some()
    }

    /// The recipe to start now, if any.
    pub fn due(&self) -> Option<&Recipe> {
        let is_due = self.is_settled()
            && !self.is_stopped
            && !self.is_starting()
            && self.wanted != self.tried;
        self.wanted.as_ref().filter(|_| is_due)
    }

    pub fn begin(&mut self, order: Order) {
        self.tried = Some(order.recipe.clone());
        let name = order.name.clone();
        match thread::Builder::new().name("deploy-start".into()).spawn(move || order.fill()) {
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
        let source = source_of(self.wanted.as_ref());
        AppStatus {
            name: name.clone(),
            path: Some(name.context_path()).filter(|path| !path.is_empty()).unwrap_or("/".into()),
            host: name.host.clone(),
            state: self.state(),
            kind: running.map(|version| version.kind),
            executor: running.and_then(Version::executor).map(Into::into),
            source: source.map(|source| source.path.clone()),
            process: running.and_then(|version| version.process()),
            version: self.versions,
            error: self.refusal.clone().map(|(Refusal::Unbuilt(why) | Refusal::Failed(why))| why),
        }
    }
}

fn source_of(recipe: Option<&Recipe>) -> Option<&Source> {
    recipe?.source.as_ref()
}

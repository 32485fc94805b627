//! All the apps, and the steps that move each towards what is wanted.
//!
//! Only the deployer's thread has this. Whatever runs app code, as a start or a stop does, goes to
//! a thread of its own, and comes back as an [`Event`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::deployment::Deployment;
use super::scan::scan;
use super::version::{StartError, Starter, Version};
use super::{AppName, DeployConfig, DeployContext, DrainingStatus, Snapshot};
use crate::apps::{SharedConfig, WebApp};

/// How many apps may be starting at once.
const MAX_STARTS: usize = 16;

/// What a reload replaces.
pub struct Reconfigure {
    pub config: Arc<DeployConfig>,
    pub shared: Arc<SharedConfig>,
    /// Sends new requests to these apps. It is called on the deployer's thread.
    pub route: Box<dyn Fn(&Snapshot) + Send>,
}

/// The end of something that was under way.
pub(super) enum Event {
    Started(AppName, Box<Result<Version, StartError>>),
    /// A version has been cut off at `drain_timeout`. A handler of it may still hang.
    Aborted(Arc<WebApp>),
    Stopped(Arc<WebApp>),
}

pub(super) struct Registry {
    context: Arc<DeployContext>,
    current: Reconfigure,
    apps: BTreeMap<AppName, Deployment>,
    draining: Vec<DrainingStatus>,
    /// Versions that the routing table still has, and that drain once it has been replaced.
    replaced: Vec<Arc<WebApp>>,
    pending: FuturesUnordered<LocalBoxFuture<'static, Event>>,
    /// Those of the last scan, so that each is logged once.
    warnings: Vec<String>,
    is_table_stale: bool,
    is_closed: bool,
}

impl Registry {
    /// Takes what is on disk as complete.
    pub fn new(context: Arc<DeployContext>, current: Reconfigure) -> Self {
        let mut registry = Self {
            context,
            current,
            apps: BTreeMap::new(),
            draining: Vec::new(),
            replaced: Vec::new(),
            pending: FuturesUnordered::new(),
            warnings: Vec::new(),
            is_table_stale: true,
            is_closed: false,
        };
        registry.scan(&|_| Some(true));
        registry
    }

    /// Apps that failed are tried again. Only an app that the conf has moved is taken as complete.
    pub fn reconfigure(&mut self, next: Reconfigure) {
        for app in self.apps.values_mut().filter(|app| app.error.is_some()) {
            app.tried = None;
        }
        let before = std::mem::replace(&mut self.current, next).config;
        let after = self.current.config.clone();
        self.scan(&|name| Some(before.place_of(name) != after.place_of(name)));
        self.is_table_stale = true;
    }

    /// How often to look at the disk, if at all.
    pub fn scan_interval(&self) -> Option<Duration> {
        self.current.config.scan_interval
    }

    /// Looks at the disk, and says whether anything has changed. `is_complete` says whether an
    /// app's files are known not to be in the middle of a copy, or is `None` to pass the app over.
    pub fn scan(&mut self, is_complete: &dyn Fn(&AppName) -> Option<bool>) -> bool {
        let mut found = scan(&self.current.config, self.context.embedded.keys());
        for name in found.apps.keys() {
            if !self.apps.contains_key(name) && is_complete(name).is_some() {
                self.apps.insert(name.clone(), Deployment::default());
                self.is_table_stale = true;
            }
        }
        let (interval, mut is_changed) = (self.scan_interval(), false);
        for (name, app) in &mut self.apps {
            let sources = found.apps.remove(name);
            if let Some(is_complete) = is_complete(name)
                && (sources.is_some() || !found.unreadable.contains(&name.host))
            {
                is_changed |= app.update(sources, is_complete, interval);
            }
        }
        for warning in found.warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = found.warnings;
        is_changed
    }

    /// Takes what is on disk for this app as complete.
    pub fn refresh(&mut self, name: &AppName) {
        self.scan(&|other| (other == name).then_some(true));
    }

    /// As [`refresh`](Self::refresh), and starts a new version even if nothing has changed.
    pub fn restart(&mut self, name: &AppName) {
        if let Some(app) = self.apps.get_mut(name) {
            (app.is_stopped, app.tried) = (false, None);
        }
        self.refresh(name);
    }

    pub fn stop(&mut self, name: &AppName) {
        let Some(app) = self.apps.get_mut(name) else { return };
        app.is_stopped = true;
        if app.serving.is_some() {
            tracing::info!("stopped {name}");
        }
        self.replace(name, None);
    }

    /// Starts nothing more, and asks long-lived responses to end. Requests are still served.
    pub fn close(&mut self) {
        self.is_closed = true;
        for version in self.apps.values().filter_map(|app| app.serving.as_ref()) {
            version.app.begin_drain();
        }
    }

    /// Drains every app. A start that is under way is abandoned.
    pub fn remove_all(&mut self) {
        for name in Vec::from_iter(self.apps.keys().cloned()) {
            self.replace(&name, None);
        }
        self.apps.clear();
    }

    /// `None`, at once, if nothing is under way.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.pending.next().await
    }

    pub fn handle(&mut self, event: Event) {
        if let Event::Aborted(app) | Event::Stopped(app) = &event {
            self.draining.retain(|draining| !Arc::ptr_eq(&draining.app, app));
        }
        match event {
            Event::Started(name, started) => self.finish_start(&name, *started),
            Event::Aborted(app) => self.pending.push(Box::pin(drain(app, Duration::MAX))),
            // The counters of an app that is gone are dropped with the next table.
            Event::Stopped(_) => self.is_table_stale = true,
        }
    }

    /// Takes every step that needs no wait, and gives the apps as they then are.
    pub fn advance(&mut self) -> Snapshot {
        if !self.is_closed {
            self.remove_gone();
            self.begin_starts();
        }
        let apps = self.apps.iter().map(|(name, app)| app.status(name, self.is_closed)).collect();
        let snapshot = Snapshot { apps, draining: self.draining.clone() };
        if std::mem::take(&mut self.is_table_stale) {
            (self.current.route)(&snapshot);
        }
        // Only now, so that a client that reconnects at once finds the new version.
        for app in self.replaced.drain(..) {
            app.begin_drain();
            self.pending.push(Box::pin(drain(app, self.current.config.drain_timeout)));
        }
        snapshot
    }

    fn remove_gone(&mut self) {
        let gone = self.apps.iter().filter(|(_, app)| app.is_gone());
        for name in Vec::from_iter(gone.map(|(name, _)| name.clone())) {
            tracing::info!("undeployed {name}");
            self.replace(&name, None);
            self.apps.remove(&name);
        }
    }

    fn begin_starts(&mut self) {
        let starting = self.apps.values().filter(|app| app.starting_since.is_some()).count();
        let due =
            self.apps.iter_mut().filter_map(|(name, app)| Some((name, app.due()?.clone(), app)));
        for (name, sources, app) in due.take(MAX_STARTS - starting) {
            (app.tried, app.starting_since) = (Some(sources.clone()), Some(Instant::now()));
            self.pending.push(Box::pin(start(Starter {
                name: name.clone(),
                sources,
                replaces_library: app.serving.as_ref().is_some_and(|it| it.code.has_library()),
                config: self.current.config.clone(),
                shared: self.current.shared.clone(),
                context: self.context.clone(),
            })));
        }
    }

    fn finish_start(&mut self, name: &AppName, started: Result<Version, StartError>) {
        self.is_table_stale = true;
        let mut app = self.apps.get_mut(name);
        let since = app.as_mut().and_then(|app| app.starting_since.take());
        match (started, app) {
            (Ok(version), Some(app)) if !app.is_stopped && !self.is_closed => {
                let verb = if app.serving.is_some() { "redeployed" } else { "deployed" };
                let (kind, path) = (version.code.kind(), name.context_path());
                let took = since.map(|since| since.elapsed()).unwrap_or_default();
                tracing::info!("{verb} {name} at {path}/ ({kind}) in {took:.0?}");
                self.replace(name, Some(version));
            }
            (Ok(version), _) => self.retire(name, 0, version),
            (Err(error), Some(app)) => app.fail(name, error),
            (Err(_), None) => {}
        }
    }

    /// Has `next` serve in place of the version that does.
    fn replace(&mut self, name: &AppName, next: Option<Version>) {
        self.is_table_stale = true;
        let Some(app) = self.apps.get_mut(name) else { return };
        let number = app.versions;
        if next.is_some() {
            (app.versions, app.error) = (number + 1, None);
        }
        if let Some(old) = std::mem::replace(&mut app.serving, next) {
            self.retire(name, number, old);
        }
    }

    fn retire(&mut self, name: &AppName, version: u64, Version { code, app, .. }: Version) {
        self.replaced.push(app.clone());
        let (name, kind, since) = (name.clone(), code.kind(), Instant::now());
        self.draining.push(DrainingStatus { name, kind, version, since, app });
    }
}

/// A start that overruns is abandoned. Its own thread stops the version, should it ever finish.
async fn start(starter: Starter) -> Event {
    let (name, limit) = (starter.name.clone(), starter.config.start_timeout);
    let started = match timeout(limit, on_thread("deploy-start", || starter.start())).await {
        Ok(Ok(started)) => started,
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(format!("it did not start within {limit:?} (deploy.start_timeout)").into()),
    };
    Event::Started(name, Box::new(started))
}

/// Stops a version when its last request has ended, or cuts it off at `limit`.
async fn drain(app: Arc<WebApp>, limit: Duration) -> Event {
    let is_drained = timeout(limit, app.drained()).await.is_ok();
    if !is_drained {
        tracing::warn!(
            "an old version of {} is still in use after {limit:?} (deploy.drain_timeout), and is \
             being stopped",
            app.name()
        );
    }
    let step = if is_drained { WebApp::stop } else { WebApp::abort };
    let stopped = app.clone();
    if let Err(error) = on_thread("deploy-stop", move || step(&stopped)).await {
        tracing::error!("stopping {}: {error}", app.name());
        step(&app);
    }
    if is_drained { Event::Stopped(app) } else { Event::Aborted(app) }
}

/// Not on tokio's blocking pool, whose threads are inside a runtime that app code would see.
async fn on_thread<T: Send + 'static>(
    name: &str,
    job: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    let thread = thread::Builder::new().name(name.into());
    thread
        .spawn(move || _ = sender.send(job()))
        .map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
    result.await.map_err(|_| io::Error::other("it panicked"))
}

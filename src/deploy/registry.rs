//! All the apps, and the steps that move each towards what is wanted.
//!
//! Only the deployer's thread has this. What takes time is a task, and comes back as an [`Event`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep;

use super::deployment::Deployment;
use super::scan::scan;
use super::tasks::{Event, Started, await_room, drain, start};
use super::version::{StartError, Starter, Version};
use super::{AppName, DeployConfig, DeployContext, DrainingStatus, Snapshot};
use crate::apps::native::{self, Activity};
use crate::apps::{Code, SharedConfig, WebApp};
use crate::routing::filters::Filters;
use crate::sys::ThreadProbe;

/// How many apps may be starting at once.
const MAX_STARTS: usize = 16;
/// How often a staged version is started in the server's process. Its child may hold a lock.
const MAX_MOVES: u32 = 3;
/// While nothing is changing, a scan is followed by a pause this many times its processor time.
const PAUSE_PER_SCAN: u32 = 100;

/// What a reload replaces.
pub struct Reconfigure {
    pub config: Arc<DeployConfig>,
    pub shared: Arc<SharedConfig>,
    pub filters: Arc<Filters>,
    /// Sends new requests to these apps. It is called on the deployer's thread.
    pub route: Box<dyn Fn(&Snapshot) + Send>,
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
    unreadable: Vec<String>,
    /// When each `webapps` last gained or lost an entry, and when the next scan is due if none does.
    watched: (Vec<Option<SystemTime>>, Instant),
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
            unreadable: Vec::new(),
            watched: (Vec::new(), Instant::now()),
            is_table_stale: true,
            is_closed: false,
        };
        registry.scan(&|_| Some(true));
        registry
    }

    /// Apps that failed are tried again. Only an app that the conf has moved is taken as complete.
    pub fn reconfigure(&mut self, next: Reconfigure) {
        let before = std::mem::replace(&mut self.current, next).config;
        let after = self.current.config.clone();
        self.scan(&|name| Some(before.place_of(name) != after.place_of(name)));
        for app in self.apps.values_mut() {
            app.accept();
            if app.error.is_some() {
                app.tried = None;
            }
        }
        self.is_table_stale = true;
    }

    /// A scan on behalf of a reload, which waits for a copy to end.
    pub fn catch_up(&mut self) {
        self.scan(&|_| Some(false));
        self.apps.values_mut().for_each(Deployment::accept);
    }

    /// A scan by the clock. With thousands of apps, most are skipped unless an app comes or goes.
    pub fn watch(&mut self) -> bool {
        let folders = self.current.config.hosts.iter().filter_map(|host| host.webapps.as_ref());
        let modified = Vec::from_iter(folders.map(|it| it.metadata().ok()?.modified().ok()));
        let is_due = modified != self.watched.0 || Instant::now() >= self.watched.1;
        if !is_due && !self.apps.values().any(Deployment::is_changing) {
            return false;
        }
        let cpu_time = || ThreadProbe::for_this_thread().cpu_time().unwrap_or_default();
        let (started, before) = (Instant::now(), cpu_time());
        let is_changed = self.scan(&|_| Some(false));
        self.watched = (modified, started + cpu_time().saturating_sub(before) * PAUSE_PER_SCAN);
        is_changed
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
        let is_scratch_lost = self.context.work.take_scratch_loss();
        if is_scratch_lost {
            tracing::warn!("work/tmp was deleted, so the apps that had files there start again");
        }
        let (interval, mut is_changed) = (self.scan_interval(), is_scratch_lost);
        let mut unguarded = Vec::new();
        for (name, app) in &mut self.apps {
            let sources = found.apps.remove(name);
            if let Some(is_complete) = is_complete(name)
                && (sources.is_some() || !found.unreadable.contains_key(&name.host))
            {
                let is_updated = app.update(sources, is_complete, interval);
                if is_updated && app.is_unguarded() {
                    app.tried = None;
                    unguarded.push(name.clone());
                }
                is_changed |= is_updated;
            }
            if is_scratch_lost && app.serving.as_ref().is_some_and(|it| it.app.has_scratch()) {
                (app.is_forced, app.tried) = (true, None);
            }
        }
        for name in unguarded {
            tracing::info!("{name} is no longer served as a static app, since it now has code");
            self.replace(&name, None);
        }
        for warning in found.warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!("{warning}");
        }
        self.warnings = found.warnings;
        self.unreadable = found.unreadable.into_values().collect();
        is_changed
    }

    /// Takes what is on disk for this app as complete.
    pub fn refresh(&mut self, name: &AppName) {
        self.scan(&|other| (other == name).then_some(true));
    }

    /// As [`refresh`](Self::refresh), and starts a new version even if nothing has changed.
    pub fn restart(&mut self, name: &AppName) {
        if let Some(app) = self.apps.get_mut(name) {
            (app.is_stopped, app.is_undeployed) = (false, false);
            (app.is_forced, app.tried) = (true, None);
        }
        self.refresh(name);
    }

    /// Stops an app whose folder or zip has just been deleted. Another of its name is left alone.
    pub fn undeploy(&mut self, name: &AppName) {
        self.refresh(name);
        self.replace(name, None);
        let Some(app) = self.apps.get_mut(name) else { return };
        (app.is_undeployed, app.has_had_code, app.tried) = (true, false, None);
        let _ = fs::remove_file(self.context.work.code_marker(name));
    }

    pub fn stop(&mut self, name: &AppName) {
        self.refresh(name);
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
            Event::MovedIn(name, started) => self.finish_move(&name, *started),
            Event::HasRoom(name, staged) => {
                if let Some(app) = self.apps.get_mut(&name) {
                    let serving = app.serving.as_ref().map(|it| Arc::downgrade(&it.app));
                    app.may_move_in |= serving.is_some_and(|serving| serving.ptr_eq(&staged));
                }
            }
            Event::Retry(name) => {
                if let Some(app) = self.apps.get_mut(&name).filter(|it| it.full_disk_failures > 0) {
                    app.tried = None;
                }
            }
            Event::Aborted(app) => self.pending.push(Box::pin(drain(app, Duration::MAX))),
            Event::Stopped(app) => {
                // The counters of an app that is gone are dropped with the next table.
                self.is_table_stale = true;
                if native::activity_of(app.name()).is_some_and(|it| it != Activity::Instance) {
                    self.current.shared.executors.renew_threads();
                }
            }
        }
    }

    /// Takes every step that needs no wait.
    pub fn advance(&mut self) {
        if !self.is_closed {
            self.remove_gone();
            let claims = self.claimed_variables();
            self.withdraw_variables(&claims);
            self.begin_starts(&claims);
        }
    }

    /// Routes requests to the apps as they are, and gives them.
    pub fn publish(&mut self) -> Snapshot {
        let filters = &self.current.filters;
        for app in self.apps.values_mut() {
            self.is_table_stale |= app.adopt(filters);
        }
        let apps = self.apps.iter().filter(|(_, app)| !app.is_undeployed);
        let apps = apps.map(|(name, app)| app.status(name, filters, self.is_closed)).collect();
        let (draining, unreadable) = (self.draining.clone(), self.unreadable.clone());
        let snapshot = Snapshot { apps, draining, unreadable };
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
            let _ = fs::remove_file(self.context.work.code_marker(&name));
        }
    }

    /// Each environment variable that a serving version reads, with its app.
    fn claimed_variables(&self) -> Vec<(AppName, String)> {
        let serving =
            self.apps.iter().filter_map(|(name, app)| Some((name, app.serving.as_ref()?)));
        serving
            .flat_map(|(name, it)| it.variables.iter().map(|it| (name.clone(), it.clone())))
            .collect()
    }

    /// Redeploys the isolated apps that have a variable which the conf or another app has since
    /// begun to read. A process cannot be made to forget one.
    fn withdraw_variables(&mut self, claims: &[(AppName, String)]) {
        let of_apps = claims.iter().map(|(_, variable)| variable);
        let claimed = BTreeSet::from_iter(of_apps.chain(&self.current.shared.conf_variables));
        for (name, app) in self.apps.iter_mut().filter(|(_, app)| app.starting_since.is_none()) {
            let Some(serving) = &mut app.serving else { continue };
            let lost = serving.unclaimed_variables.extract_if(.., |it| claimed.contains(it));
            let lost = Vec::from_iter(lost).join(", ");
            if !lost.is_empty() {
                tracing::info!("{name} starts again without {lost}, which other settings now read");
                (app.is_forced, app.tried) = (true, None);
            }
        }
    }

    fn begin_starts(&mut self, claims: &[(AppName, String)]) {
        let starting = self.apps.values().filter(|app| app.starting_since.is_some()).count();
        let due =
            self.apps.iter_mut().filter_map(|(name, app)| Some((name, app.due()?.clone(), app)));
        for (name, sources, app) in due.take(MAX_STARTS - starting) {
            let (is_moving_in, is_forced) =
                (app.is_moving_in(), std::mem::take(&mut app.is_forced));
            let serving = app.serving.as_ref().filter(|_| !is_forced);
            let serving = serving.filter(|serving| serving.sources.section == sources.section);
            let of_others = claims.iter().filter(|(reader, _)| reader != name);
            let starter = Starter {
                name: name.clone(),
                sources: sources.clone(),
                served_digest: serving.and_then(|serving| serving.digest),
                is_whole: app.is_whole(),
                has_had_code: app.has_had_code,
                is_moving_in,
                claimed_variables: of_others.map(|(_, variable)| variable.clone()).collect(),
                config: self.current.config.clone(),
                shared: self.current.shared.clone(),
                filters: self.current.filters.clone(),
                context: self.context.clone(),
            };
            (app.tried, app.starting_since) = (Some(sources), Some(Instant::now()));
            app.may_move_in &= !is_moving_in;
            let event = if is_moving_in { Event::MovedIn } else { Event::Started };
            self.pending.push(Box::pin(start(starter, event)));
        }
    }

    /// Notes the end of a start. Gives its app and how long it took, unless it is no longer wanted.
    fn end_start(&mut self, name: &AppName) -> Option<(&mut Deployment, Duration)> {
        self.is_table_stale = true;
        let app = self.apps.get_mut(name)?;
        let took = app.starting_since.take()?.elapsed();
        (!app.is_stopped && !app.is_undeployed && !self.is_closed).then_some((app, took))
    }

    fn finish_start(&mut self, name: &AppName, started: Started) {
        let filters = self.current.filters.clone();
        let Some((app, took)) = self.end_start(name) else { return self.discard(name, started) };
        if let Err(error) = &started
            && app.try_again_paused(error, took)
        {
            tracing::warn!("{name} is tried again, with its requests held: {}", error.reason());
            (app.is_forced, app.tried) = (true, None);
            return;
        }
        app.paused_until = None;
        let is_disk_full = matches!(started, Err(StartError::NoSpace(_)));
        app.full_disk_failures = if is_disk_full { app.full_disk_failures + 1 } else { 0 };
        match started {
            Ok(Some(version)) => {
                let verb = if app.serving.is_some() { "redeployed" } else { "deployed" };
                let (kind, path) = (version.code.kind(), name.context_path());
                tracing::info!("{verb} {name} at {path}/ ({kind}) in {took:.0?}");
                app.has_had_code |=
                    version.sources.source.is_some() && version.code.owns_its_files();
                if version.is_staged {
                    let staged = Arc::downgrade(&version.app);
                    self.pending.push(Box::pin(await_room(name.clone(), staged)));
                }
                self.replace(name, Some(version));
                self.apps.entry(name.clone()).and_modify(|app| app.versions += 1);
            }
            Ok(None) => {
                app.error = None;
                if let Some((serving, same)) = app.serving.as_mut().zip(app.tried.clone()) {
                    serving.sources = same;
                    app.may_move_in =
                        serving.is_staged && native::activity_of(&name.to_string()).is_none();
                }
            }
            Err(error) => {
                // It would answer 404 to everything.
                let is_empty =
                    |it: &Version| matches!(it.code, Code::Static) && it.app.has_lost_its_files();
                let empty = app.serving.take_if(|serving| is_empty(serving));
                app.fail(name, error);
                if app
                    .older_filters(&filters)
                    .is_some_and(|it| filters.with_guards_of(it).is_some())
                {
                    tracing::warn!(
                        "{name} keeps the guards of an earlier conf too, until it is redeployed or \
                         its change is undone"
                    );
                }
                let (number, pause) = (app.versions, 250 << app.full_disk_failures.min(5));
                if let Some(empty) = empty {
                    self.retire(name, number, empty);
                }
                if is_disk_full {
                    let retry = Event::Retry(name.clone());
                    self.pending
                        .push(Box::pin(sleep(Duration::from_millis(pause)).map(|()| retry)));
                }
            }
        }
    }

    fn finish_move(&mut self, name: &AppName, started: Started) {
        let Some((app, took)) = self.end_start(name) else { return self.discard(name, started) };
        if started.as_ref().is_err_and(|error| app.try_again_paused(error, took)) {
            app.may_move_in = true;
            return;
        }
        app.paused_until = None;
        let staged = app.serving.as_ref().map(|it| Arc::downgrade(&it.app)).unwrap_or_default();
        match started {
            // Its files have changed, and the next scan will find a new version.
            Ok(None) => {}
            Ok(version) => {
                tracing::info!("{name} has moved from its child into the server's process");
                self.replace(name, version);
            }
            Err(error) => {
                app.failed_moves += u32::from(!matches!(error, StartError::NoSpace(_)));
                if app.failed_moves == MAX_MOVES {
                    return tracing::warn!("{name} stays in its child process: {}", error.reason());
                }
                let again = await_room(name.clone(), staged);
                self.pending.push(Box::pin(sleep(Duration::from_secs(5)).then(|()| again)));
            }
        }
    }

    fn discard(&mut self, name: &AppName, started: Started) {
        if let Ok(Some(version)) = started {
            self.retire(name, 0, version);
        }
    }

    /// Has `next` serve in place of the version that does.
    fn replace(&mut self, name: &AppName, next: Option<Version>) {
        self.is_table_stale = true;
        let Some(app) = self.apps.get_mut(name) else { return };
        let number = app.versions;
        (app.may_move_in, app.failed_moves) = (false, 0);
        if next.is_some() {
            app.error = None;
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

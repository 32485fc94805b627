//! The deployer: its loop, and what operators may ask of it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::fleet::Fleet;
use super::{AppFactory, AppName, AppState, AppStatus, Settings, WorkFolder, archive};
use crate::bridge::Lane;
use crate::compress;
use crate::dispatch::Dispatcher;
use crate::filters::Filters;
use crate::isolation::{Figures, Provisions};
use crate::observe::Recorder;
use crate::sessions::Sessions;

/// How often a start or a drain that is under way is looked at.
const BUSY_INTERVAL: Duration = Duration::from_millis(2);
/// How often the loop wakes when `webapps` is not watched.
const IDLE_INTERVAL: Duration = Duration::from_millis(250);

/// What a reload may change.
pub struct Plan {
    pub settings: Settings,
    pub lanes: BTreeMap<String, Arc<Lane>>,
    pub filters: Arc<Filters>,
    pub compression: compress::Settings,
    pub provisions: Provisions,
}

/// What stays the same while the server runs.
pub struct Facilities {
    pub dispatcher: Arc<Dispatcher>,
    pub recorder: Arc<Recorder>,
    pub sessions: Arc<Sessions>,
    pub work: Arc<WorkFolder>,
    pub embedded: BTreeMap<AppName, AppFactory>,
}

/// Deploys, redeploys and undeploys. Its lock is never held while app code runs.
pub struct Deployer {
    fleet: Mutex<Fleet>,
}

impl Deployer {
    /// Deploys what is there, waits for that, and starts watching.
    pub fn start(facilities: Facilities, plan: Plan) -> io::Result<Arc<Self>> {
        let deployer = Arc::new(Self { fleet: Mutex::new(Fleet::new(facilities, plan)) });
        deployer.settle(None);
        let watched = Arc::downgrade(&deployer);
        thread::Builder::new().name("deploy".into()).spawn(move || watch(&watched))?;
        Ok(deployer)
    }

    /// Follows a new plan, and waits for the apps that it changes.
    pub fn replan(&self, plan: Plan) {
        self.fleet().replan(plan);
        self.settle(None);
    }

    /// Every app, in order of host and name.
    pub fn apps(&self) -> Vec<AppStatus> {
        self.fleet().slots.iter().map(|(name, slot)| slot.status(name)).collect()
    }

    /// One app.
    pub fn app(&self, name: &AppName) -> Option<AppStatus> {
        self.fleet().slots.get(name).map(|slot| slot.status(name))
    }

    /// The executor of each isolated app, by name, as its process last reported it.
    pub fn child_executors(&self) -> Vec<(String, Figures)> {
        let fleet = self.fleet();
        let children =
            fleet.slots.values().filter_map(|slot| slot.running.as_ref()?.child.as_ref());
        children.map(|child| (child.executor().into(), child.figures())).collect()
    }

    /// Stops an app until it is [restarted](Self::restart) or removed.
    pub fn stop(&self, name: &AppName) {
        self.fleet().stop(name);
    }

    /// Starts a new version of an app from what is there now.
    pub fn restart(&self, name: &AppName) -> Result<(), String> {
        if let Some(slot) = self.fleet().slots.get_mut(name) {
            (slot.is_stopped, slot.tried) = (false, None);
        }
        self.settle(Some(name));
        match self.app(name) {
            Some(AppStatus { state: AppState::Running, error: None, .. }) => Ok(()),
            app => Err(app.and_then(|app| app.error).unwrap_or("it is gone".into())),
        }
    }

    /// Puts `zip` into `webapps` and deploys it. If it fails, what was there is put back.
    pub fn install(&self, name: &AppName, zip: &mut dyn Read) -> Result<(), String> {
        let webapps = self.fleet().plan.settings.webapps_of(name).cloned();
        let webapps = webapps.ok_or("the conf file sets no `webapps` folder for this host")?;
        let swap = archive::Swap::new(&webapps, name, zip)
            .map_err(|error| format!("cannot write in {}: {error}", webapps.display()))?;
        let deployed = self.restart(name);
        if deployed.is_err() {
            swap.undo().map_err(|error| format!("cannot put the old zip back: {error}"))?;
            self.settle(Some(name));
        }
        deployed
    }

    /// Deletes an app's zip and folder from `webapps`, and with them its sessions.
    pub fn remove(&self, name: &AppName) -> Result<(), String> {
        let webapps = self.fleet().plan.settings.webapps_of(name).cloned();
        while let Some(app) = self.app(name) {
            let source = app.source.filter(|source| source.parent() == webapps.as_deref());
            let source =
                source.ok_or("it is set up in the conf file, and must be removed there")?;
            let removed = if source.is_file() {
                fs::remove_file(&source)
            } else {
                fs::remove_dir_all(&source)
            };
            removed.map_err(|error| format!("cannot delete {}: {error}", source.display()))?;
            self.settle(Some(name));
        }
        let sessions = self.fleet().facilities.sessions.clone();
        sessions.forget(&name.to_string()).map_err(|error| format!("its sessions remain: {error}"))
    }

    /// Deploys nothing more, and asks long-lived replies to end.
    pub fn begin_shutdown(&self) {
        self.fleet().close();
    }

    /// Stops every app that has drained by `deadline`, and waits as long for their stop hooks.
    pub fn finish_shutdown(&self, deadline: Instant) {
        self.fleet().retire_all();
        while self.fleet().advance_retired() {
            if Instant::now() > deadline {
                return tracing::warn!("not every app had stopped by the deadline");
            }
            thread::sleep(BUSY_INTERVAL);
        }
    }

    /// Takes what is on disk as complete, for one app or all, and waits until that is deployed.
    fn settle(&self, only: Option<&AppName>) {
        let is_meant = |name: &AppName| only.is_none_or(|only| only == name);
        self.fleet().scan(&is_meant);
        loop {
            let mut fleet = self.fleet();
            fleet.advance();
            if !fleet.is_busy_with(&is_meant) {
                return;
            }
            drop(fleet);
            thread::sleep(BUSY_INTERVAL / 4);
        }
    }

    fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn watch(deployer: &Weak<Deployer>) {
    let mut scanned = Instant::now();
    while let Some(deployer) = deployer.upgrade() {
        let mut fleet = deployer.fleet();
        let interval = fleet.plan.settings.scan_interval;
        if interval.is_some_and(|interval| scanned.elapsed() >= interval) {
            scanned = Instant::now();
            fleet.scan(&|_| false);
        }
        fleet.advance();
        let pause = match fleet.is_busy_with(&|_| true) {
            true => BUSY_INTERVAL,
            false => interval.map_or(IDLE_INTERVAL, |interval| interval.min(IDLE_INTERVAL)),
        };
        drop(fleet);
        drop(deployer);
        thread::sleep(pause);
    }
}

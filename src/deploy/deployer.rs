//! The deployer: its loop, and what operators may ask of it.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::fleet::Fleet;
use super::unrest::Fingerprint;
use super::{AppFactory, AppName, AppState, AppStatus, Settings, WorkFolder, archive};
use crate::apps::blocking::NamedExecutor;
use crate::apps::process::isolation::{Figures, Provisions};
use crate::exchange::compress;
use crate::routing::Mapper;
use crate::routing::filters::Filters;
use crate::sessions::Sessions;
use crate::telemetry::Telemetry;

/// How often a start or a drain that is under way is looked at.
const BUSY_INTERVAL: Duration = Duration::from_millis(2);
/// How often the loop wakes when `webapps` is not watched.
const IDLE_INTERVAL: Duration = Duration::from_millis(250);
/// How often, and for how long, a reload looks whether a change on disk has ended.
const CATCH_UP_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_CATCH_UP: Duration = Duration::from_secs(5);

/// What a reload may change.
pub struct Plan {
    pub settings: Settings,
    pub lanes: BTreeMap<String, Arc<NamedExecutor>>,
    pub filters: Arc<Filters>,
    pub compression: compress::CompressionConfig,
    pub provisions: Provisions,
}

/// What stays the same while the server runs.
pub struct Facilities {
    pub dispatcher: Arc<Mapper>,
    pub telemetry: Arc<Telemetry>,
    pub sessions: Arc<Sessions>,
    pub work: Arc<WorkFolder>,
    pub embedded: BTreeMap<AppName, AppFactory>,
}

/// Deploys, redeploys and undeploys. Its lock is never held while app code runs.
pub struct Deployer {
    fleet: Mutex<Fleet>,
}

impl Deployer {
    /// Begins to deploy what is there, and starts watching.
    pub fn start(facilities: Facilities, plan: Plan) -> io::Result<Arc<Self>> {
        let mut fleet = Fleet::new(facilities, plan);
        fleet.scan(&|_| true);
        fleet.advance();
        let deployer = Arc::new(Self { fleet: Mutex::new(fleet) });
        let watched = Arc::downgrade(&deployer);
        thread::Builder::new().name("deploy".into()).spawn(move || watch(&watched))?;
        Ok(deployer)
    }

    /// Routes by a new plan, and begins to start the apps that it changes.
    pub fn replan(&self, plan: Plan) {
        self.fleet.lock().replan(plan);
    }

    /// Waits a while for the changes that were last seen on disk to end, and deploys them.
    pub fn catch_up(&self) {
        let deadline = Instant::now() + LONGEST_CATCH_UP;
        while !self.fleet.lock().unsettled().is_empty() && Instant::now() < deadline {
            thread::sleep(CATCH_UP_INTERVAL);
            self.look();
        }
        for name in self.fleet.lock().unsettled() {
            tracing::warn!("the files of {name} are still changing, so they are not deployed yet");
        }
        self.await_starts();
    }

    /// Whether any app is starting.
    pub fn is_busy(&self) -> bool {
        self.fleet.lock().is_busy_with(&|_| true)
    }

    /// Waits until no app is starting, or the shutdown has begun.
    pub fn await_starts(&self) {
        self.await_starts_of(&|_| true);
    }

    /// Every app, in order of host and name.
    pub fn apps(&self) -> Vec<AppStatus> {
        self.fleet.lock().slots.iter().map(|(name, slot)| slot.status(name)).collect()
    }

    /// One app.
    pub fn app(&self, name: &AppName) -> Option<AppStatus> {
        self.fleet.lock().slots.get(name).map(|slot| slot.status(name))
    }

    /// The executor of each isolated app, by name, as its process last reported it.
    pub fn child_executors(&self) -> Vec<(String, Figures)> {
        let fleet = self.fleet.lock();
        let children =
            fleet.slots.values().filter_map(|slot| slot.running.as_ref()?.child.as_ref());
        children.map(|child| (child.executor().into(), child.figures())).collect()
    }

    /// Stops an app until it is [restarted](Self::restart) or removed.
    pub fn stop(&self, name: &AppName) {
        self.fleet.lock().stop(name);
    }

    /// Starts a new version of an app from what is there now.
    pub fn restart(&self, name: &AppName) -> Result<(), String> {
        if let Some(slot) = self.fleet.lock().slots.get_mut(name) {
            (slot.is_stopped, slot.tried) = (false, None);
        }
        self.settle(name);
        match self.app(name) {
            Some(AppStatus { state: AppState::Running, error: None, .. }) => Ok(()),
            app => Err(app.and_then(|app| app.error).unwrap_or("it is gone".into())),
        }
    }

    /// Puts `zip` into `webapps` and deploys it. If it fails, what was there is put back.
    pub fn install(&self, name: &AppName, zip: &mut dyn Read) -> Result<(), String> {
        let webapps = self.fleet.lock().plan.settings.webapps_of(name).cloned();
        let webapps = webapps.ok_or("the conf file sets no `webapps` folder for this host")?;
        let swap = archive::Swap::new(&webapps, name, zip)
            .map_err(|error| format!("cannot write in {}: {error}", webapps.display()))?;
        let deployed = self.restart(name);
        if deployed.is_err() {
            swap.undo().map_err(|error| format!("cannot put the old zip back: {error}"))?;
            self.settle(name);
        }
        deployed
    }

    /// Deletes an app's zip and folder from `webapps`, and with them its sessions.
    pub fn remove(&self, name: &AppName) -> Result<(), String> {
        let webapps = self.fleet.lock().plan.settings.webapps_of(name).cloned();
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
            self.settle(name);
        }
        let sessions = self.fleet.lock().facilities.sessions.clone();
        sessions.forget(&name.to_string()).map_err(|error| format!("its sessions remain: {error}"))
    }

    /// Deploys nothing more, and asks long-lived replies to end.
    pub fn begin_shutdown(&self) {
        self.fleet.lock().close();
    }

    /// Stops every app that has drained by `deadline`, and waits as long for their stop hooks.
    pub fn finish_shutdown(&self, deadline: Instant) {
        self.fleet.lock().retire_all();
        while self.fleet.lock().advance_retired() {
            if Instant::now() > deadline {
                return tracing::warn!("not every app had stopped by the deadline");
            }
            thread::sleep(BUSY_INTERVAL);
        }
    }

    /// Looks at the disk, trusting nothing. A tree may be large, so it is read without the lock.
    fn look(&self) {
        let mut fleet = self.fleet.lock();
        fleet.scan(&|_| false);
        let arriving = fleet
            .slots
            .iter()
            .filter_map(|(name, slot)| Some((name.clone(), slot.arriving_folder()?.to_owned())));
        let arriving: Vec<_> = arriving.collect();
        drop(fleet);
        for (name, folder) in arriving {
            let tree = Fingerprint::of(&folder);
            if let Some(slot) = self.fleet.lock().slots.get_mut(&name) {
                slot.observe_tree(tree);
            }
        }
    }

    /// Takes what is on disk for one app as complete, and waits until that is deployed.
    fn settle(&self, app: &AppName) {
        let is_meant = |name: &AppName| name == app;
        self.fleet.lock().scan(&is_meant);
        self.await_starts_of(&is_meant);
    }

    fn await_starts_of(&self, is_meant: &dyn Fn(&AppName) -> bool) {
        loop {
            let mut fleet = self.fleet.lock();
            fleet.advance();
            if !fleet.is_busy_with(is_meant) {
                return;
            }
            drop(fleet);
            thread::sleep(BUSY_INTERVAL / 4);
        }
    }
}

fn watch(deployer: &Weak<Deployer>) {
    let mut scanned = Instant::now();
    while let Some(deployer) = deployer.upgrade() {
        let interval = deployer.fleet.lock().plan.settings.scan_interval;
        if interval.is_some_and(|interval| scanned.elapsed() >= interval) {
            scanned = Instant::now();
            deployer.look();
        }
        let mut fleet = deployer.fleet.lock();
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

//! Keeps every app's sessions: in memory, in memory with a file behind it, or on Redis or Valkey.
//!
//! What all stores share (ids, turn-taking and limits) is in `store`. Below it, each app has one
//! shelf, which outlives the app's versions. Any method here may block.

mod file;
mod holds;
mod id;
mod local;
mod memory;
mod pool;
mod redis;
mod settings;
mod store;
#[cfg(test)]
mod tests;

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use settings::{AppSettings, Settings};

use self::settings::Location;
use self::store::{App, Backend, Store};
use crate::api::{Result, SessionStore};

/// The sessions of the whole server.
pub struct Sessions {
    settings: Settings,
    backend: Box<dyn Backend>,
    apps: Mutex<HashMap<String, Arc<App>>>,
}

impl Sessions {
    /// Opens the store, and loads what the embedded one has saved below `work_dir`. A shared store
    /// that is down is not an error: it is tried until it answers.
    pub fn open(settings: Settings, work_dir: &Path) -> io::Result<Self> {
        let backend: Box<dyn Backend> = match &settings.location {
            Location::Memory => Box::new(local::Local::in_memory()),
            Location::Embedded => Box::new(local::Local::with_file(&work_dir.join("sessions"))?),
            Location::Shared(url) => Box::new(redis::Redis::open(url, &settings)?),
        };
        Ok(Self { settings, backend, apps: Mutex::default() })
    }

    /// The store of the app with this name. Every version of the app gets the same sessions.
    pub fn store(&self, app_name: &str, settings: AppSettings) -> Arc<dyn SessionStore> {
        Arc::new(Store::new(self.app(app_name), self.settings.limits_for(settings)))
    }

    /// How many sessions the app has.
    pub fn count(&self, app_name: &str) -> Result<usize> {
        self.app(app_name).shelf.count()
    }

    /// How long each of the app's sessions has gone unused.
    pub fn idle_times(&self, app_name: &str) -> Result<Vec<Duration>> {
        self.app(app_name).shelf.idle_times()
    }

    /// Ends the app's sessions that no request holds and that have gone unused for at least
    /// `idle`, and says how many they were.
    pub fn expire_idle(&self, app_name: &str, idle: Duration) -> Result<usize> {
        self.app(app_name).shelf.expire_idle(idle)
    }

    /// Ends all the app's sessions. In a shared store, that is for every server.
    pub fn forget(&self, app_name: &str) -> Result<()> {
        self.app(app_name).shelf.clear()
    }

    /// Saves everything and stops the store's thread. Call it after the last request has ended.
    pub fn close(&self) -> io::Result<()> {
        self.backend.close()
    }

    fn app(&self, name: &str) -> Arc<App> {
        let new = || Arc::new(App::new(name, self.backend.shelf(name)));
        self.apps.lock().entry(name.into()).or_insert_with(new).clone()
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}

//! The backends that live in this process: in memory, with or without a file behind it.
//!
//! Requests only ever touch memory. When a save fails, its changes go with the next one.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::backend::{Backend, SHARDS, Storage};
use super::file::SessionFile;
use super::memory::MemoryStorage;

#[derive(Default)]
pub struct LocalBackend {
    apps: Mutex<HashMap<String, Arc<MemoryStorage>>>,
    has_file: bool,
    /// Taken on closing, which unlocks it for the next server.
    file: Mutex<Option<SessionFile>>,
    is_failing: AtomicBool,
}

impl LocalBackend {
    pub fn load(mut file: SessionFile) -> io::Result<Self> {
        let backend = Self { has_file: true, ..Self::default() };
        file.load(|app, id, times, data| backend.app(app).restore(id, times, data))?;
        Ok(Self { file: Some(file).into(), ..backend })
    }

    pub fn is_empty(&self) -> bool {
        self.apps.lock().is_empty()
    }

    fn app(&self, name: &str) -> Arc<MemoryStorage> {
        let new = || Arc::new(MemoryStorage::new(self.has_file));
        self.apps.lock().entry(name.into()).or_insert_with(new).clone()
    }

    fn save(&self) -> io::Result<()> {
        let Some(file) = &mut *self.file.lock() else { return Ok(()) };
        let apps = self.apps.lock().clone();
        let changes =
            Vec::from_iter(apps.iter().map(|(app, it)| (app.as_str(), it.take_unsaved())));
        if changes.iter().all(|(_, changes)| changes.is_empty()) {
            return Ok(());
        }
        file.save(&changes).inspect_err(|_| {
            for (app, changes) in changes {
                apps[app].return_unsaved(changes);
            }
        })
    }
}

impl Backend for LocalBackend {
    fn storage(&self, app: &str) -> Arc<dyn Storage> {
        self.app(app)
    }

    fn maintain(&self, round: usize) {
        let apps = self.apps.lock().clone();
        apps.values().for_each(|storage| storage.sweep(round % SHARDS));
        let saved = self.save();
        match (self.is_failing.swap(saved.is_err(), Relaxed), saved) {
            (false, Err(error)) => tracing::error!(
                "{error}; sessions are served from memory, and saved once that is possible"
            ),
            (true, Ok(())) => tracing::info!("sessions are being saved again"),
            _ => {}
        }
    }

    fn close(&self) -> io::Result<()> {
        let saved = self.save();
        self.file.lock().take();
        saved
    }
}

//! The stores that live in this process, and the thread that sweeps and saves them.
//!
//! Requests only ever touch memory. The thread starts with the first session. When a save fails,
//! its changes stay noted and go with the next one.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::file::SessionFile;
use super::id::SHARDS;
use super::memory::MemoryShelf;
use super::store::{Backend, Shelf};
use crate::sys::Periodic;

const PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Local(Arc<Shelves>);

struct Shelves {
    by_app: Mutex<HashMap<String, Arc<MemoryShelf>>>,
    has_file: bool,
    /// Taken on closing, which unlocks it for the next server.
    file: Mutex<Option<SessionFile>>,
    worker: Mutex<Option<Periodic>>,
    /// Stays set after closing. Written only under `worker`.
    has_started: AtomicBool,
}

impl Local {
    pub(super) fn in_memory() -> Self {
        Self(Shelves::new(None))
    }

    pub(super) fn with_file(folder: &Path) -> io::Result<Self> {
        let mut file = SessionFile::new(folder);
        let saved = file.load()?;
        let shelves = Shelves::new(Some(file));
        for session in &saved {
            shelves.shelf(&session.app).restore(session.id, session.times, session.data.clone());
        }
        if !saved.is_empty() {
            shelves.start()?;
        }
        Ok(Self(shelves))
    }
}

impl Backend for Local {
    fn shelf(&self, app: &str) -> Arc<dyn Shelf> {
        self.0.shelf(app)
    }

    fn close(&self) -> io::Result<()> {
        let mut worker = self.0.worker.lock();
        self.0.has_started.store(true, Relaxed);
        worker.take().into_iter().for_each(Periodic::stop);
        let saved = self.0.save();
        self.0.file.lock().take();
        saved
    }
}

impl Shelves {
    fn new(file: Option<SessionFile>) -> Arc<Self> {
        Arc::new(Self {
            by_app: Mutex::default(),
            has_file: file.is_some(),
            file: file.into(),
            worker: Mutex::default(),
            has_started: false.into(),
        })
    }

    fn shelf(self: &Arc<Self>, app: &str) -> Arc<MemoryShelf> {
        let new = || {
            let shelves = Arc::downgrade(self);
            let start = move || Ok(shelves.upgrade().map_or(Ok(()), |shelves| shelves.start())?);
            Arc::new(MemoryShelf::new(self.has_file, Box::new(start)))
        };
        self.by_app.lock().entry(app.into()).or_insert_with(new).clone()
    }

    fn start(self: &Arc<Self>) -> io::Result<()> {
        if self.has_started.load(Relaxed) {
            return Ok(());
        }
        let mut worker = self.worker.lock();
        if !self.has_started.load(Relaxed) {
            let (shelves, mut shard, mut is_behind) = (self.clone(), 0, false);
            *worker = Some(Periodic::start("sessions", PERIOD, move || {
                shard = (shard + 1) % SHARDS;
                shelves.all().iter().for_each(|(_, shelf)| shelf.sweep(shard));
                let saved = shelves.save();
                match (&saved, is_behind) {
                    (Err(error), false) => tracing::error!(
                        "{error}; sessions are served from memory, and saved once that is possible"
                    ),
                    (Ok(()), true) => tracing::info!("sessions are being saved again"),
                    _ => {}
                }
                is_behind = saved.is_err();
            })?);
            self.has_started.store(true, Relaxed);
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let mut file = self.file.lock();
        let Some(file) = file.as_mut() else { return Ok(()) };
        let shelves = self.all();
        let changes: Vec<_> =
            shelves.iter().map(|(app, shelf)| (app.as_str(), shelf.take_unsaved())).collect();
        if changes.iter().all(|(_, changes)| changes.is_empty()) {
            return Ok(());
        }
        file.save(&changes).inspect_err(|_| {
            for ((_, shelf), (_, changes)) in shelves.iter().zip(changes) {
                shelf.return_unsaved(changes);
            }
        })
    }

    fn all(&self) -> Vec<(String, Arc<MemoryShelf>)> {
        self.by_app.lock().clone().into_iter().collect()
    }
}

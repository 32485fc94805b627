//! A value loaded from files, and loaded again when they change.
//!
//! Changed files are read only once two polls in a row have seen them alike, so a renewal that
//! writes several files, or one file in pieces, is taken whole. A failure keeps the old value.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::Result;

/// What tells one state of a file from another, after following symlinks. The change time moves
/// on every write, even one that restores the modification time.
#[derive(Clone, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

type Stamps = Vec<Option<Stamp>>;

pub struct Watched<T> {
    value: T,
    load: Box<dyn Fn() -> Result<T> + Send>,
    paths: Vec<PathBuf>,
    /// The files that `value` came from.
    loaded: Stamps,
    /// The files at the last poll.
    seen: Stamps,
    /// Whether the failure of `seen` has been logged.
    reported: bool,
}

impl<T> Watched<T> {
    pub fn new(paths: Vec<PathBuf>, load: impl Fn() -> Result<T> + Send + 'static) -> Result<Self> {
        let loaded = stamps(&paths);
        let seen = loaded.clone();
        Ok(Self { value: load()?, load: Box::new(load), paths, loaded, seen, reported: false })
    }

    pub fn value(&self) -> &T {
        &self.value
    }

    /// Looks at the files, and says whether the value was replaced.
    pub fn poll(&mut self) -> bool {
        let now = stamps(&self.paths);
        if now != self.seen {
            (self.seen, self.reported) = (now, false);
            return false;
        }
        if now == self.loaded {
            return false;
        }
        // A failure is tried again at every poll: its cause may not be in the files.
        match (self.load)() {
            Ok(value) => {
                tracing::info!("loaded the renewed {}", self.paths[0].display());
                (self.value, self.loaded) = (value, now);
                true
            }
            Err(mistake) => {
                if !std::mem::replace(&mut self.reported, true) {
                    tracing::error!("keeping the old certificate: {mistake}");
                }
                false
            }
        }
    }
}

fn stamps(paths: &[PathBuf]) -> Stamps {
    paths.iter().map(|path| stamp(path)).collect()
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    let changed = (file.ctime(), file.ctime_nsec());
    Some(Stamp { inode: (file.dev(), file.ino()), length: file.len(), changed })
}

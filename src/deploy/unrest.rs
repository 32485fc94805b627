//! Tells when a change on disk has ended, so that half a copy is not deployed.
//!
//! A scan sees only a few of a folder's files. The whole tree is read only while a folder that is
//! new, or has been replaced, waits to be deployed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a zip, a library or an absence must stay as it is: a little under one usual scan.
const STILL_FILE: Duration = Duration::from_millis(200);
/// How long a whole tree must. A copy pauses between files.
const STILL_TREE: Duration = Duration::from_millis(450);
/// How many of a tree's entries are looked at.
const MOST_ENTRIES: usize = 200_000;

/// A change that has been seen, and may still be going on.
pub(super) struct Unrest {
    since: Instant,
    tree: Option<Fingerprint>,
}

impl Unrest {
    pub fn begin() -> Self {
        Self { since: Instant::now(), tree: None }
    }

    /// Whether it is over, given that a scan has just found no further change.
    pub fn is_over(&self, scan_interval: Option<Duration>) -> bool {
        let still = scan_interval.map_or(STILL_FILE, |scan| STILL_FILE.min(scan * 4 / 5));
        self.since.elapsed() >= still
    }

    /// Whether it is over, given the whole tree as it is now.
    pub fn is_over_with(&mut self, tree: Fingerprint) -> bool {
        if self.tree.replace(tree) != Some(tree) {
            self.since = Instant::now();
        }
        self.since.elapsed() >= STILL_TREE
    }
}

/// Changes when anything in a tree is added, removed or written. Links are not followed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(root: &Path) -> Self {
        let (mut hasher, mut folders) = (DefaultHasher::new(), vec![root.to_owned()]);
        let mut room = MOST_ENTRIES;
        while let Some(folder) = folders.pop().filter(|_| room > 0) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
                room -= 1;
                let Ok(file) = entry.metadata() else { continue };
                (file.ino(), file.len(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
                if file.is_dir() {
                    folders.push(entry.path());
                }
            }
        }
        Self(hasher.finish())
    }
}

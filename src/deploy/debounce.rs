//! Tells when a change on disk has ended, so that half a copy is not deployed.
//!
//! A scan sees only a few of a folder's files. The whole tree is read only while a folder that is
//! new, or has been replaced, waits to be deployed.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::sys::FileStamp;

/// How long a zip, a library or an absence must stay as it is: a little under one usual scan.
const FILE_QUIET_PERIOD: Duration = Duration::from_millis(200);
/// How long a whole tree must. A copy pauses between files.
const TREE_QUIET_PERIOD: Duration = Duration::from_millis(450);
/// How many of a tree's entries are looked at.
const MAX_ENTRIES: usize = 200_000;

/// A change that has been seen, and may still be going on.
pub(super) struct Debounce {
    since: Instant,
    tree_hash: Option<u64>,
}

impl Debounce {
    pub fn begin() -> Self {
        Self { since: Instant::now(), tree_hash: None }
    }

    /// Whether it is over, given that a scan has just found no further change.
    pub fn has_settled(&self, scan_interval: Option<Duration>) -> bool {
        let period = scan_interval.map_or(Duration::MAX, |interval| interval * 4 / 5);
        self.since.elapsed() >= period.min(FILE_QUIET_PERIOD)
    }

    /// Whether it is over, judging by the whole tree at `root`.
    pub fn has_tree_settled(&mut self, root: &Path) -> bool {
        let hash = Some(hash_tree(root));
        if self.tree_hash != hash {
            *self = Self { since: Instant::now(), tree_hash: hash };
        }
        self.since.elapsed() >= TREE_QUIET_PERIOD
    }
}

/// Changes when anything in a tree is added, removed or written. Links are not followed.
fn hash_tree(root: &Path) -> u64 {
    let (mut hasher, mut folders) = (DefaultHasher::new(), vec![root.to_owned()]);
    let mut room = MAX_ENTRIES;
    while let Some(folder) = folders.pop().filter(|_| room > 0) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let Ok(file) = entry.metadata() else { continue };
            (entry.file_name(), FileStamp::of(&file)).hash(&mut hasher);
            if file.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    hasher.finish()
}

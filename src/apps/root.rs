//! The path that handlers get as `context.root()`.
//!
//! It goes through a descriptor, so a version reads its own files even once its folder is renamed.
//! A library's statics may keep the path for a later version. So the descriptor stays the app's for
//! good, and leads to its newest folder once its own version has stopped.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::sys::PinnedFolder;

/// By app: its descriptors with whether each is in use, the newest last.
static FOLDERS: Mutex<BTreeMap<String, Vec<(PinnedFolder, bool)>>> = Mutex::new(BTreeMap::new());

pub(super) struct AppRoot {
    app: String,
    pub path: PathBuf,
}

impl AppRoot {
    pub fn open(app: &str, folder: impl AsRef<Path>) -> io::Result<Self> {
        let mut folder = PinnedFolder::open(folder)?;
        let mut all = FOLDERS.lock();
        let own = all.entry(app.into()).or_default();
        if let Some(index) = own.iter().position(|(_, is_used)| !is_used) {
            own[index].0.point_to(&folder)?;
            folder = own.remove(index).0;
        }
        let path = folder.path()?;
        own.push((folder, true));
        Ok(Self { app: app.into(), path })
    }
}

impl Drop for AppRoot {
    fn drop(&mut self) {
        let mut all = FOLDERS.lock();
        let Some(own) = all.get_mut(&self.app) else { return };
        for (folder, is_used) in own.iter_mut() {
            *is_used &= folder.path().is_ok_and(|path| path != self.path);
        }
        let (used, unused): (Vec<_>, Vec<_>) = own.iter_mut().partition(|(_, is_used)| *is_used);
        if let Some((newest, _)) = used.last() {
            for (folder, _) in unused {
                let _ = folder.point_to(newest);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_path_that_outlives_its_version_leads_to_the_newest_folder() {
        let releases = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let leads_to = |path: &Path, release: usize| {
            fs::canonicalize(path).unwrap() == releases[release].path().canonicalize().unwrap()
        };
        let first = AppRoot::open("shop", &releases[0]).unwrap();
        let (kept, second) = (first.path.clone(), AppRoot::open("shop", &releases[1]).unwrap());
        assert!(leads_to(&kept, 0) && leads_to(&second.path, 1));
        drop(first);
        assert!(leads_to(&kept, 1));
        let third = AppRoot::open("shop", &releases[2]).unwrap();
        assert!(third.path == kept && leads_to(&kept, 2) && leads_to(&second.path, 1));
    }
}

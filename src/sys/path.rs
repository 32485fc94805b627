//! Paths that keep their meaning when a folder is renamed or a link is changed.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::DupFlags;

/// This very program, even if its file has since been replaced or removed.
pub const THIS_PROGRAM: &str = "/proc/self/exe";

/// One folder, whatever it is called later.
#[derive(Debug)]
pub struct PinnedFolder(OwnedFd);

impl PinnedFolder {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path.as_ref(), flags, Mode::empty())?))
    }

    /// A path that leads to it for as long as this lives.
    pub fn path(&self) -> io::Result<PathBuf> {
        Ok(fs::canonicalize("/proc/self")?.join(format!("fd/{}", self.0.as_raw_fd())))
    }

    /// Has the same [`path`](Self::path) lead to `other`.
    pub fn point_to(&mut self, other: &Self) -> io::Result<()> {
        Ok(rustix::io::dup3(&other.0, &mut self.0, DupFlags::CLOEXEC)?)
    }

    /// What it is called now.
    pub fn current_name(&self) -> io::Result<PathBuf> {
        fs::canonicalize(self.path()?)
    }
}

/// `path` with every link followed, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?.components();
        Some(fs::canonicalize(start).ok()?.components().chain(rest).collect())
    });
    resolved.unwrap_or_else(|| path.into())
}

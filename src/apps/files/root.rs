//! Opens files below one folder, and nothing else. Everything here blocks.
//!
//! The kernel confines each lookup (`RESOLVE_BENEATH`), so no symlink and no race with a rename
//! leads outside.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arc_swap::ArcSwap;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Whether a path is kept from clients, whatever is on the disk.
pub(super) fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| {
        (name.starts_with('.') && name != ".well-known")
            || name.eq_ignore_ascii_case("WEB-INF")
            || name.eq_ignore_ascii_case("META-INF")
    })
}

/// The path of a served folder, and the folder that was last found there.
pub(super) struct Root {
    path: PathBuf,
    latest: ArcSwap<Folder>,
}

impl Root {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let folder = Folder::at(path)?;
        folder.open_beneath(".").map_err(|errno| match errno {
            Errno::NOSYS | Errno::PERM => io::Error::other(format!(
                "static files need the openat2 system call of Linux 5.6 or later: {errno}"
            )),
            _ => errno.into(),
        })?;
        Ok(Self { path: std::path::absolute(path)?, latest: ArcSwap::from_pointee(folder) })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder now at the path. Between the two renames of a swap, it is still the old one.
    pub(super) fn folder(&self) -> Arc<Folder> {
        if let Ok(folder) = Folder::at(&self.path) {
            self.latest.store(Arc::new(folder));
        }
        self.latest.load_full()
    }
}

pub(super) struct Folder(OwnedFd);

/// What a name leads to. Devices, pipes, sockets and anything hidden or outside are `Nothing`.
pub(super) enum Opened {
    File(File, Stamp),
    Folder,
    Unreadable,
    Nothing,
}

impl Folder {
    fn at(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?))
    }

    pub(super) fn open(&self, name: &str) -> io::Result<Opened> {
        let name = name.trim_start_matches('/');
        if name.is_empty() {
            return Ok(Opened::Folder);
        }
        if is_hidden(name) {
            return Ok(Opened::Nothing);
        }
        let file = match self.open_beneath(name) {
            Ok(descriptor) => File::from(descriptor),
            Err(Errno::ACCESS | Errno::PERM) => return Ok(Opened::Unreadable),
            Err(
                Errno::NOENT
                | Errno::NOTDIR
                | Errno::XDEV
                | Errno::LOOP
                | Errno::NAMETOOLONG
                | Errno::NXIO
                | Errno::NODEV
                | Errno::INVAL,
            ) => return Ok(Opened::Nothing),
            Err(errno) => return Err(errno.into()),
        };
        Ok(match file.metadata()? {
            metadata if metadata.is_file() => Opened::File(file, Stamp::of(&metadata)),
            metadata if metadata.is_dir() => Opened::Folder,
            _ => Opened::Nothing,
        })
    }

    fn open_beneath(&self, name: &str) -> Result<OwnedFd, Errno> {
        /// The kernel asks for another try when any rename races with a `..` in a symlink.
        const TRIES: usize = 16;
        // Without NONBLOCK, opening a pipe would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        (0..TRIES)
            .map(|_| rustix::fs::openat2(&self.0, name, flags, Mode::empty(), confined))
            .find(|outcome| !matches!(outcome, Err(Errno::AGAIN | Errno::INTR)))
            .unwrap_or(Err(Errno::AGAIN))
    }
}

/// What tells one version of a file from another without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) length: u64,
    /// Since 1970.
    pub(super) modified: Duration,
    /// Unlike `modified`, no tool can set this back.
    changed: Duration,
    identity: (u64, u64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| Duration::new(seconds.max(0) as u64, nanos as u32);
        Self {
            length: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
            identity: (metadata.dev(), metadata.ino()),
        }
    }

    /// Whether the open `file` still has the content that was stamped, even if it was renamed.
    pub(super) fn still_describes(&self, file: &File) -> io::Result<bool> {
        let now = Self::of(&file.metadata()?);
        Ok((now.length, now.modified) == (self.length, self.modified))
    }

    /// Whether any further write must change the stamp. File times are coarse, so a write just
    /// after another may not.
    pub(super) fn is_settled(&self) -> bool {
        since_1970().abs_diff(self.changed) > Duration::from_secs(2)
    }

    /// Whether this file was made before `source` last changed.
    pub(super) fn is_older_than(&self, source: &Self) -> bool {
        // Some compressors copy their source's time without its fraction of a second.
        match self.modified.subsec_nanos() {
            0 => self.modified.as_secs() < source.modified.as_secs(),
            _ => self.modified < source.modified,
        }
    }

    /// The time for `Last-Modified`: in whole seconds, and never in the future.
    pub(super) fn last_modified(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.modified.min(since_1970()).as_secs())
    }
}

fn since_1970() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

//! Opens files below one folder, and nothing else. Everything here blocks.
//!
//! The kernel confines each lookup (`RESOLVE_BENEATH`), so no race with a rename leads outside. It
//! follows no symbolic link: that is done here, so that the guards can be told where one leads.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::api::IndexFiles;
use crate::api::pattern::candidates;
use crate::sys::FileStamp;

/// As many as Linux follows for one path.
const MAX_LINKS: usize = 40;

/// Whether a path is kept from clients, whatever is on the disk.
pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| {
        (name.starts_with('.') && name != ".well-known")
            || name.eq_ignore_ascii_case("WEB-INF")
            || name.eq_ignore_ascii_case("META-INF")
    })
}

/// The path of a served folder, and the directory that was last found there.
pub struct Root {
    pub path: PathBuf,
    /// The app's folder. One that takes its place is another version's, with other filters.
    parent: FileStamp,
    latest: ArcSwap<Directory>,
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let (parent, directory) = Directory::at(&path)?;
        directory.open_beneath(".".as_ref()).map_err(|errno| match errno {
            Errno::NOSYS | Errno::PERM => io::Error::other(format!(
                "static files need the openat2 system call of Linux 5.6 or later: {errno}"
            )),
            _ => errno.into(),
        })?;
        Ok(Self { path, parent, latest: ArcSwap::from_pointee(directory) })
    }

    /// The directory now at the path. Between the two renames of a swap, it is still the old one.
    pub fn directory(&self) -> Arc<Directory> {
        if let Ok((parent, directory)) = Directory::at(&self.path)
            && parent == self.parent
        {
            self.latest.store(Arc::new(directory));
        }
        self.latest.load_full()
    }

    pub fn is_deleted(&self) -> bool {
        rustix::fs::fstat(&self.directory().0).is_ok_and(|folder| folder.st_nlink == 0)
    }
}

pub struct Directory(OwnedFd);

/// What a name leads to. Devices, pipes, sockets and anything hidden or outside are `Missing`.
#[derive(PartialEq)]
pub enum Node<F> {
    File(F),
    Folder,
    Unreadable,
    Missing,
}

pub struct Opened {
    pub name: String,
    /// What `name` became after each symbolic link. The last is its real path.
    pub links: Vec<String>,
    pub node: Node<(File, FileStamp)>,
}

impl Directory {
    /// Also gives the folder that it was found in.
    fn at(path: &Path) -> io::Result<(FileStamp, Self)> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let parent = File::from(rustix::fs::open(parent, flags, Mode::empty())?);
        let directory = rustix::fs::openat(&parent, name, flags, Mode::empty())?;
        Ok((FileStamp::of(&parent.metadata()?), Self(directory)))
    }

    /// Opens `path`, or its welcome file if it ends in a slash.
    pub fn open_index(&self, path: &str, index_files: &IndexFiles) -> io::Result<Opened> {
        let mut links = Vec::new();
        for name in candidates(path, index_files.welcome()) {
            let opened = self.open(&name)?;
            if name == path || matches!(opened.node, Node::File(_) | Node::Unreadable) {
                return Ok(opened);
            }
            // The guards are told of the folder, as they would be had it been asked for.
            let folder_of =
                |link: &String| link.strip_suffix(&name[path.len()..]).unwrap_or(link).into();
            if links.is_empty() {
                links = opened.links.iter().map(folder_of).collect();
            }
        }
        Ok(Opened { name: path.into(), links, node: Node::Missing })
    }

    pub fn open(&self, name: &str) -> io::Result<Opened> {
        let (path, mut links) = (Path::new(name.trim_start_matches('/')), Vec::new());
        let mut file = if is_hidden(name) { Err(Errno::NOENT) } else { self.open_beneath(path) };
        if matches!(file, Err(Errno::LOOP)) {
            file = self.follow_links(path, &mut links).and_then(|real| self.open_beneath(&real));
            links.retain(|link| link != name);
        }
        let node = match file.map(File::from) {
            Ok(file) => match file.metadata()? {
                metadata if metadata.is_file() => Node::File((file, FileStamp::of(&metadata))),
                metadata if metadata.is_dir() => Node::Folder,
                _ => Node::Missing,
            },
            Err(Errno::ACCESS | Errno::PERM) => Node::Unreadable,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::INVAL) => Node::Missing,
            // A link that leads outside or in a circle, a socket, or a device.
            Err(Errno::XDEV | Errno::LOOP | Errno::NXIO | Errno::NODEV) => Node::Missing,
            Err(errno) => return Err(errno.into()),
        };
        Ok(Opened { name: name.into(), links, node })
    }

    /// Gives the path with no link in it, and adds to `passed` each path on the way there.
    fn follow_links(&self, path: &Path, passed: &mut Vec<String>) -> Result<PathBuf, Errno> {
        let (mut real, mut rest) = (PathBuf::new(), path.to_owned());
        while passed.len() <= MAX_LINKS {
            let mut components = rest.components();
            let (next, mut after) = (components.next(), components.as_path().to_owned());
            match next {
                None => {
                    passed.push(format!("/{}", real.display()));
                    return Ok(real);
                }
                Some(Component::Normal(name)) => real.push(name),
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) if real.pop() => {}
                Some(_) => return Err(Errno::XDEV),
            }
            if let Ok(target) = rustix::fs::readlinkat(&self.0, &real, Vec::new()) {
                let whole: PathBuf = real.components().chain(after.components()).collect();
                passed.push(format!("/{}", whole.display()));
                real.pop();
                after = Path::new(OsStr::from_bytes(target.as_bytes())).join(after);
            }
            rest = after;
        }
        Err(Errno::LOOP)
    }

    fn open_beneath(&self, path: &Path) -> Result<OwnedFd, Errno> {
        // Without NONBLOCK, opening a pipe would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let path = Path::new(".").join(path);
        rustix::io::retry_on_intr(|| {
            rustix::fs::openat2(&self.0, &path, flags, Mode::empty(), confined)
        })
    }
}

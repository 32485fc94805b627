//! A small file system that can really be filled.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{panic, thread};

use super::run;

/// A tmpfs that only one thread can see, with the threads and processes that it starts.
pub struct Tmpfs {
    ballast: PathBuf,
}

impl Tmpfs {
    /// Runs `work` on a thread with a mount namespace of its own, where `folder` is an empty tmpfs
    /// of `mib` MiB. The mount ends with the last process that `work` started. It is an error, and
    /// `work` does not run, if this user may not make a namespace.
    pub fn with<T: Send>(
        folder: &Path,
        mib: u64,
        work: impl FnOnce(&Self) -> T + Send,
    ) -> io::Result<T> {
        fs::create_dir_all(folder)?;
        let in_namespace = || {
            #[allow(unsafe_code)]
            // SAFETY: it takes no pointer, and leaves the descriptor table shared.
            if unsafe { libc::unshare(libc::CLONE_NEWNS) } != 0 {
                return Err(io::Error::last_os_error());
            }
            // Else the mount would propagate to the namespace that this one was copied from.
            run(Command::new("mount").args(["--make-rprivate", "/"]));
            let size = format!("size={mib}m");
            run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(folder));
            Ok(work(&Self { ballast: folder.join(".ballast") }))
        };
        thread::scope(|scope| scope.spawn(in_namespace).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Takes all the room that is left.
    pub fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(&self.ballast).unwrap();
        let error = io::copy(&mut io::repeat(1), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    /// Gives that room back.
    pub fn free(&self) {
        fs::remove_file(&self.ballast).unwrap();
    }
}

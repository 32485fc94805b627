//! The private folder in which a server and its child meet.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// The folder, held open. A socket's path may have only 108 bytes, so the sockets are named
/// through the descriptor. Those names hold in this process only, and while this lives.
pub struct Folder(File);

impl Folder {
    /// Opens a folder that exists.
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// Where the child takes requests.
    pub fn requests(&self) -> PathBuf {
        self.socket("requests")
    }

    /// Where the server takes calls.
    pub(super) fn calls(&self) -> PathBuf {
        self.socket("calls")
    }

    fn socket(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

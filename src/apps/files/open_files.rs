//! The files that one folder's replies are being read from.
//!
//! Reads are positional, so all replies of an unchanged file share one descriptor. Each descriptor
//! counts against the folder's share of the limit.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::exchange::DescriptorShare;
use crate::sys::FileStamp;

pub struct OpenFiles {
    pub share: Arc<DescriptorShare>,
    by_stamp: Mutex<HashMap<FileStamp, Weak<OpenFile>>>,
}

pub struct OpenFile {
    pub file: File,
    pub stamp: FileStamp,
    owner: Arc<OpenFiles>,
}

impl OpenFiles {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { share: DescriptorShare::of_app(true), by_stamp: Mutex::default() })
    }

    /// Keeps `file` open, or gives the same one if that is open already. `open_requests` are those
    /// of the client's connection.
    pub fn keep(
        self: &Arc<Self>,
        file: File,
        stamp: FileStamp,
        open_requests: usize,
    ) -> io::Result<Arc<OpenFile>> {
        let mut by_stamp = self.by_stamp.lock();
        if let Some(known) = by_stamp.get(&stamp).and_then(Weak::upgrade) {
            return Ok(known);
        }
        if !self.share.try_acquire_for(open_requests, usize::MAX) {
            return Err(io::Error::other(
                "as many files are being sent as the descriptor limit (`ulimit -Hn`) allows",
            ));
        }
        let kept = Arc::new(OpenFile { file, stamp, owner: self.clone() });
        by_stamp.insert(stamp, Arc::downgrade(&kept));
        Ok(kept)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.owner.share.release();
        let mut by_stamp = self.owner.by_stamp.lock();
        // The file may have been opened again since this one's last reader left.
        if by_stamp.get(&self.stamp).is_some_and(|known| known.strong_count() == 0) {
            by_stamp.remove(&self.stamp);
        }
    }
}

//! The system calls that have no safe wrapper.

#![expect(unsafe_code, reason = "this is where it is fenced in")]

use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use socket2::Socket;

/// The listening sockets that systemd passed to this process. Only the first call gets them.
pub(crate) fn inherited_sockets() -> Vec<Socket> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, SeqCst) {
        return Vec::new();
    }
    let descriptors = sd_notify::listen_fds().into_iter().flatten();
    // SAFETY: `listen_fds` gives only descriptors that are open and were passed to this very
    // process for it to own, and the flag above lets them be taken once.
    descriptors.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }.into()).collect()
}

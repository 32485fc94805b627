//! The system calls that have no safe wrapper.

#![expect(unsafe_code, reason = "this is where it is fenced in")]

use std::io::{self, Cursor, PipeWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Pid;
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

/// Has the kernel keep a new connection until its first bytes come, or for a second. The acceptor
/// and the I/O thread are then woken once for it, with the request already there.
pub(crate) fn defer_accept(listener: &Socket) -> io::Result<()> {
    let seconds: libc::c_int = 1;
    let (value, length) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the call reads `length` bytes of a live integer.
    let failed = unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_DEFER_ACCEPT,
            value,
            length,
        )
    };
    if failed == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has the child write its own id to `pipe`, as a line, before the program runs. So there is no
/// moment at which the program exists and the pipe's reader does not know of it.
pub(crate) fn announce_before_exec(command: &mut Command, mut pipe: PipeWriter) {
    let announce = move || -> io::Result<()> {
        let mut line = Cursor::new([0; 16]);
        writeln!(line, "{}", std::process::id())?;
        pipe.write_all(&line.get_ref()[..line.position() as usize])
    };
    // SAFETY: the closure formats an integer on the stack and calls getpid and write, which are
    // async-signal-safe. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(announce) };
}

/// A process's group, unless it is gone or, like a kernel thread, has none.
pub(crate) fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: the call takes an integer and touches no memory.
    let group = unsafe { libc::getpgid(process.as_raw_pid()) };
    Pid::from_raw(group.max(0))
}

//! Listening sockets, and what the kernel knows of a connection.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use tokio::io::ReadBuf;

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

/// Reads into `buffer` without zeroing it, which would make all of it resident in an idle connection.
pub(crate) fn receive(socket: &Socket, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
    // SAFETY: `recv` writes only initialised bytes, from the start, and says how many.
    unsafe {
        let length = socket.recv(buffer.unfilled_mut())?;
        buffer.assume_init(length);
        buffer.advance(length);
    }
    Ok(())
}

/// How many bytes a TCP socket holds that it has had no room to send.
pub(crate) fn unsent(socket: &Socket) -> u64 {
    queue_length(socket, libc::SIOCOUTQNSD as _)
}

/// How many bytes that were written to a socket have not reached the other end.
pub(crate) fn unacknowledged(socket: &Socket) -> u64 {
    queue_length(socket, libc::TIOCOUTQ)
}

fn queue_length(socket: &Socket, request: libc::Ioctl) -> u64 {
    let mut length: libc::c_int = 0;
    // SAFETY: the descriptor is open, and both requests write one integer, or nothing if they fail.
    unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut length) };
    length.try_into().unwrap_or(0)
}

/// Whether the other end has closed its side, even behind input that has not been read.
pub(crate) fn has_peer_closed(socket: &Socket) -> bool {
    let mut polled = [PollFd::new(socket, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// Waits until any of `sources` can be read, or for `timeout`, and says which can.
pub(crate) fn readable<const N: usize>(
    sources: [BorrowedFd; N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut polled = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // After a failure nothing is marked, which looks like a timeout.
    let _ = rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()));
    polled.map(|source| !source.revents().is_empty())
}

//! Handlers that keep a thread busy in one way until `/busy/stop`, for stacks to be taken of them.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use quaycat::{Error, Request, Response, Result, reply};

unsafe extern "C" {
    fn poll(descriptors: *mut c_void, count: u64, milliseconds: c_int) -> c_int;
    fn usleep(microseconds: u32) -> c_int;
}

static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// Answers with the first system call's error, or else `ok`.
pub fn handle(request: &mut Request) -> Result<Response> {
    let step = match request.path_info() {
        Some("/allocate") => allocate,
        Some("/clock") => read_clock,
        Some("/calls") => make_calls,
        Some("/stop") => || {
            IS_STOPPED.store(true, Relaxed);
            Ok(())
        },
        _ => return Err(Error::not_found()),
    };
    while !IS_STOPPED.load(Relaxed) {
        if let Err(error) = step() {
            return Ok(reply::text(error.to_string()));
        }
    }
    Ok(reply::text("ok"))
}

/// The blocks are too large for the thread's own cache, so malloc takes its locks.
fn allocate() -> io::Result<()> {
    black_box([2000, 9000, 70_000, 3000].map(Vec::<u8>::with_capacity));
    Ok(())
}

fn read_clock() -> io::Result<()> {
    black_box(Instant::now());
    Ok(())
}

/// Any signal makes each of these fail, and nothing here tries again. A thread that is found running
/// is in one, or about to be.
fn make_calls() -> io::Result<()> {
    let (mut socket, _peer) = UnixStream::pair()?;
    socket.set_read_timeout(Some(Duration::from_micros(1)))?;
    for _ in 0..20_000 {
        // SAFETY: it is given no memory.
        if unsafe { poll(std::ptr::null_mut(), 0, 0) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    // SAFETY: it takes and gives an integer.
    if unsafe { usleep(10_000) } < 0 {
        return Err(io::Error::last_os_error());
    }
    match socket.read(&mut [0]) {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}

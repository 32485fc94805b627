//! The standard streams, and what runs as the process ends.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// Makes these the process's standard output and error.
pub(crate) fn replace_standard_streams(out: BorrowedFd, err: BorrowedFd) -> io::Result<()> {
    for (new, standard) in [(out, libc::STDOUT_FILENO), (err, libc::STDERR_FILENO)] {
        // SAFETY: no value owns a standard descriptor, and the call keeps it open throughout.
        if unsafe { libc::dup2(new.as_raw_fd(), standard) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Runs `hook` when `main` returns or any code calls `exit`.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the hook is a safe function, and a part of the program, so it lives to the end.
    unsafe { libc::atexit(hook) };
}

/// Lets other threads run for `delay` after one has aborted, as a stack overflow makes it.
pub(crate) fn delay_abort(delay: Duration) -> io::Result<()> {
    let linger = move || {
        std::thread::sleep(delay);
        let _ = signal_hook::low_level::emulate_default_handler(libc::SIGABRT);
    };
    // SAFETY: the handler only sleeps and raises the signal again, which is async-signal-safe.
    unsafe { signal_hook::low_level::register(libc::SIGABRT, linger) }.map(drop)
}

//! What the kernel can tell one thread about another.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use rustix::thread::{Pid, gettid};

/// Names a thread. Once that has ended, it reads as blocked and without a clock.
#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe {
    thread: Pid,
    clock: libc::clockid_t,
}

impl ThreadProbe {
    pub(crate) fn for_this_thread() -> Self {
        let mut clock = 0;
        // SAFETY: the call writes one `clockid_t`. It names the calling thread, which is alive,
        // and so it cannot fail.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        Self { thread: gettid(), clock }
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        // SAFETY: `timespec` holds only integers, so all zeroes is a value. The call writes to it
        // alone, and answers a clock that no longer exists with an error.
        let (status, time) = unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            (libc::clock_gettime(self.clock, &mut time), time)
        };
        (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Whether it has a CPU or waits for one. False if `/proc` will not say, since a thread too
    /// many costs less than one too few.
    pub(crate) fn is_runnable(self) -> bool {
        // The line begins `ID (NAME) STATE`. A name has up to 15 bytes, and may hold brackets.
        let mut line = [0; 48];
        let path = format!("/proc/self/task/{}/stat", self.thread.as_raw_nonzero());
        let length = File::open(path).and_then(|mut file| file.read(&mut line)).unwrap_or(0);
        line[..length].rsplit(|byte| *byte == b')').next().is_some_and(|s| s.starts_with(b" R"))
    }
}

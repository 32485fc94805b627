//! How threads are scheduled, and what the kernel can tell one about another.

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::thread::{Pid, gettid};

/// Names a thread. Once that has ended, it reads as blocked and without a clock.
#[derive(Clone, Copy)]
pub(crate) struct Gauge {
    thread: Pid,
    clock: libc::clockid_t,
}

impl Gauge {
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

/// What a thread asks of the kernel's fair scheduler. None of them changes its share of the CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheduling {
    Usual,
    /// When woken it preempts nobody.
    Batch,
    /// The shortest time slice, with which Linux 6.12 and later let it preempt longer ones.
    Prompt,
    /// As `Batch`, with a time slice just over the usual one, so that any other may preempt it.
    Yielding,
}

/// It is a hint: a refusal costs only speed. The thread keeps its niceness, and an idle or
/// real-time policy that the operator gave it.
pub(crate) fn schedule_this_thread(wanted: Scheduling) {
    thread_local! {
        static ASKED: Cell<Option<Scheduling>> = const { Cell::new(None) };
    }
    if ASKED.replace(Some(wanted)) == Some(wanted) {
        return;
    }
    // The kernel's own choice, read before any thread has changed it. Before Linux 6.12 it is 0.
    static USUAL_SLICE: OnceLock<u64> = OnceLock::new();
    let policy_and_slice = |usual_ns: u64| match wanted {
        Scheduling::Usual => (libc::SCHED_OTHER as u32, 0),
        Scheduling::Batch => (libc::SCHED_BATCH as u32, 0),
        Scheduling::Prompt => (libc::SCHED_OTHER as u32, 100_000),
        Scheduling::Yielding => (libc::SCHED_BATCH as u32, usual_ns + usual_ns / 16),
    };
    // SAFETY: `sched_attr` holds only integers, so all zeroes is a value. The first call writes at
    // most its size and records that in it, and the second reads as much. Thread 0 is the caller.
    unsafe {
        let mut now: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&now) as libc::c_uint;
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut now, size, 0) == 0
            && matches!(now.sched_policy as libc::c_int, libc::SCHED_OTHER | libc::SCHED_BATCH)
        {
            let usual_ns = *USUAL_SLICE.get_or_init(|| now.sched_runtime);
            (now.sched_policy, now.sched_runtime) = policy_and_slice(usual_ns);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const now, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_the_operator_chose_is_kept() {
        let policy_after_asking = |first| {
            // SAFETY: all zeroes is a `sched_param`, which the first call only reads.
            let ask = move || unsafe {
                assert_eq!(libc::sched_setscheduler(0, first, &std::mem::zeroed()), 0);
                schedule_this_thread(Scheduling::Batch);
                libc::sched_getscheduler(0)
            };
            std::thread::spawn(ask).join().unwrap()
        };
        assert_eq!(policy_after_asking(libc::SCHED_OTHER), libc::SCHED_BATCH);
        assert_eq!(policy_after_asking(libc::SCHED_IDLE), libc::SCHED_IDLE);
    }
}

//! The executor's one system call.

/// Asks the kernel not to let this thread preempt the one that wakes it, so that an I/O thread
/// finishes its batch first. It is a hint: a refusal costs only speed.
#[expect(unsafe_code, reason = "no safe wrapper sets a scheduling policy")]
pub(super) fn prefer_batch_scheduling() {
    // SAFETY: `sched_param` holds only integers, so all zeroes is a value, and priority 0 is the
    // one that SCHED_BATCH takes. The call reads it and names the calling thread, which is alive.
    unsafe {
        let priority: libc::sched_param = std::mem::zeroed();
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_BATCH, &priority);
    }
}

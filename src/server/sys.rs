//! The one call into the allocator.

#![expect(unsafe_code, reason = "this is where it is fenced in")]

/// Gives freed pages back to the system. Left alone, glibc keeps nearly all that a burst took.
pub(super) fn release_free_memory() {
    // SAFETY: the call takes the allocator's own locks, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

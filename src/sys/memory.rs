//! The one call into the allocator.

/// Gives freed pages back to the system. Left alone, glibc keeps nearly all that a burst took.
pub(crate) fn release_free_memory() {
    // SAFETY: the call takes the allocator's own locks, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

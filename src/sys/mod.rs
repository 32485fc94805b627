//! What the server asks of the operating system, and the system calls that have no safe wrapper.

#![expect(unsafe_code, reason = "this is where it is fenced in")]

mod exit;
mod file_stamp;
mod path;
mod periodic;
mod process;
pub(crate) mod scheduling;
mod socket;
pub(crate) mod stack;
pub(crate) mod sync;

pub(crate) use exit::{at_exit, delay_abort, replace_standard_streams};
pub(crate) use file_stamp::FileStamp;
pub(crate) use path::{PinnedFolder, THIS_PROGRAM, resolve};
pub(crate) use periodic::Periodic;
pub(crate) use process::limit_heaps;
pub use process::raise_descriptor_limit;
pub(crate) use process::{
    MemoryTrimmer, ProcessUsage, announce_before_exec, end_with_parent, group_of, reap_orphans,
    release_free_memory, restore_descriptor_limit,
};
pub(crate) use scheduling::ThreadProbe;
pub(crate) use socket::{
    defer_accept, has_peer_closed, inherited_sockets, readable, receive, unacknowledged, unsent,
};

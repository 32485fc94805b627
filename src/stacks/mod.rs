//! Thread dumps and profiles: the stacks that `sys` takes, with what each thread is doing.
//!
//! All of it blocks, covers one process, and keeps nothing afterwards.

mod dump;
mod frames;
mod profile;
mod work;

pub use dump::ThreadDump;
pub use profile::Profile;
pub use work::{Suspended, Work, WorkThread};

//! What the executor takes from `src/sys`, with loom's primitives in place of the real ones.

#[expect(dead_code, reason = "the part for I/O threads has no use here")]
#[path = "../../../src/sys/pace.rs"]
pub mod pace;
pub mod sync;
#[expect(unsafe_code, reason = "it is the real module")]
#[path = "../../../src/sys/thread.rs"]
mod thread;

pub(crate) use thread::*;

//! What must hold of each parser, whatever it is given.
//!
//! Each function panics if an invariant is broken, and says whether the input was accepted. The
//! fuzz targets in `tests/fuzz` and the seeded tests beside this folder both call them.

mod conf;
mod elf;
mod proxied;
mod request;
mod upstream;

pub use conf::{conf, log_pattern, manifest};
pub use elf::elf;
pub use proxied::{forwarding, proxy_header};
pub use request::{accept_encoding, path, range};
pub use upstream::{chunks, reply_head};

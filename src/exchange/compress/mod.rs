//! Chooses a content encoding for a request, and compresses replies with it.
//!
//! Choosing reads only headers and may run on an I/O thread. Compressing takes time and never does.

mod accept;
mod encoder;
mod response;
mod settings;

pub use accept::{Accepted, Encoding};
pub use encoder::Encoder;
pub use response::{Negotiated, forbids_transform};
pub use settings::CompressionConfig;

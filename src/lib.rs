//! Quaycat, an HTTP web container.

#[cfg(feature = "server")]
pub mod executor;
#[cfg(feature = "server")]
mod sync;

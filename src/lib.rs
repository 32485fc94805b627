//! Quaycat, an HTTP web container: ordinary blocking handlers on the executor of your choice.
//!
//! The items at the root are the API that apps are written against. The default `server` feature
//! adds the container itself and its thread pools, which also work on their own.

// Lets the built-in apps name this crate exactly as any other app does.
extern crate self as quaycat;

#[doc(hidden)]
pub mod abi;
mod api;
pub use api::*;

#[cfg(feature = "server")]
pub mod executor;
#[cfg(feature = "server")]
pub use server::{Server, ServerBuilder, ServerError};

#[cfg(feature = "server")]
mod bridge;
#[cfg(feature = "server")]
mod connector;
#[cfg(feature = "server")]
mod dispatch;
#[cfg(feature = "server")]
mod filters;
#[cfg(feature = "server")]
mod headers;
#[cfg(feature = "server")]
mod isolation;
#[cfg(feature = "server")]
mod pace;
#[cfg(feature = "server")]
mod poison;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod sync;
#[cfg(feature = "server")]
mod sys;
#[cfg(feature = "server")]
mod throttle;
#[cfg(feature = "server")]
mod tls;

// Public only for the binary and for tests. They are no part of the API.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod builtin;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod compress;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod config;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod credentials;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod deploy;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod exchange;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod files;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod loader;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod observe;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod proxied;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod sessions;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod upstream;

//! The C interface between the container and a native app, and the app's side of it.
//!
//! The two sides may come from different compilers, with different allocators and different copies
//! of `std`. So only C-layout values cross, whoever allocates also frees, and no panic leaves the
//! side where it began. `docs/abi.md` describes the protocol.

#![allow(unsafe_code)]

mod entry;
mod host;
mod live;
mod logging;
mod service;
mod subscriber;
mod tables;
mod values;
mod waker;

pub use entry::{app_table, service_table};
pub use live::ForeignLive;
pub use service::*;
pub(crate) use subscriber::subscribe_this_thread;
pub use tables::*;
pub use values::{Buffer, Handle, Outcome, Slice};
pub use waker::ForeignWaker;

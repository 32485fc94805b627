//! The kinds of app.

pub mod blocking;
pub mod builtin;
pub mod files;
pub mod native;
pub mod process;
pub mod proxy;

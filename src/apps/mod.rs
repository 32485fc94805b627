//! The kinds of app, and how one is started and mounted.
//!
//! [`Code`] says what an app is. Starting it gives a [`RunningCode`], which a [`WebApp`] joins with
//! the app's files and mounts.

pub mod blocking;
pub mod builtin;
mod code;
pub mod files;
mod handlers;
pub mod native;
pub mod process;
pub mod proxy;
mod root;
mod scratch;
mod web_app;

pub use code::Code;
pub use handlers::{AppFactory, Handlers};
pub use scratch::Scratch;
pub use web_app::{AppSpec, ProcessState, ProcessStatus, RunningCode, StartContext, WebApp};
pub use web_app::{ChildConfig, SharedConfig};

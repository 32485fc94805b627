//! Runs an app in a child process, where a crash reaches nothing else.
//!
//! The child is this program again. The two share a private folder with a socket for each way.
//! Requests go to the child as HTTP, with a header for what HTTP would lose. Everything else is a
//! call from the child, so the server never waits for it: settings, sessions, log lines and figures.

mod child;
mod config;
mod envelope;
mod folder;
mod ipc_server;
mod messages;
mod parent;
mod public_file;
mod sessions;
mod wire;

pub use child::run as run_child;
pub use config::IsolationConfig;
use folder::Folder;
use messages::Call;
pub use parent::{IsolatedApp, SUBCOMMAND, allow_children};
use wire::Line;

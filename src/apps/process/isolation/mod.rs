//! Runs an app in a child process, where a crash reaches nothing else.
//!
//! The child is this program again. The two share a private folder with a socket for each way.
//! Requests go to the child as HTTP, with an [`envelope`] for what HTTP would lose. Everything else
//! is a call from the child, so the server never waits for it: settings, sessions, log lines and
//! figures.

mod child;
pub mod envelope;
mod folder;
mod hub;
mod logging;
mod messages;
pub mod public_file;
mod section;
mod sessions;
mod settings;
mod wire;

pub use child::{Child, SUBCOMMAND, allow_children};
pub use folder::Folder;
pub use logging::{forward_log, set_log_level};
pub use messages::{Call, Code, Figures, Setup, Tuning};
pub use section::Section;
pub use sessions::RemoteSessions;
pub use settings::{Provisions, Settings};
pub use wire::Line;

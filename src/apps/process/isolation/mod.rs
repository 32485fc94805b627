//! Runs an app in a child process, where a crash reaches nothing else.
//!
//! The child is this program again. The two share a private folder with a socket for each way.
//! Requests go to the child as HTTP, with a header for what HTTP would lose. Everything else is a
//! message from the child, so the server never waits for it: settings, sessions, log lines and stats.
//! Only stacks are asked of the child, on a third socket.

mod child;
mod hop;
mod ipc;
mod parent;
mod stacks;
mod trailers;

pub use child::run as run_child;
pub use parent::{IsolatedApp, IsolationConfig, SUBCOMMAND, allow_children, are_children_allowed};
pub use stacks::{PendingStacks, StackQuery};

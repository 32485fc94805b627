//! The apps compiled into the server.

pub mod workload;

use crate::api::App;

/// The names that `builtin = "..."` accepts.
pub const NAMES: &[&str] = &["workload"];

/// The built-in app of this name.
pub fn app(name: &str) -> Option<App> {
    (name == "workload").then(workload::app)
}

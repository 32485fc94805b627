//! The commands' errors, which are only ever printed.

use std::fmt::Display;
use std::path::Path;

/// Why a command failed.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a command, or of a step in one.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Formats an error as "cannot `verb` `path`: why".
pub(super) fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

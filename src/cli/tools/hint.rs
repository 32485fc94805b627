//! Commands that are printed for the user to type next.

use std::path::Path;

/// This program, as it was called: it need not be on the `PATH`.
pub(super) fn quaycat() -> String {
    quoted(Path::new(&std::env::args_os().next().unwrap_or("quaycat".into())))
}

/// A path as one word of a shell command.
pub(super) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+@:".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

//! The commands that make instances, apps and password hashes.

mod contents;
pub(super) mod dev;
pub(super) mod new;
pub(super) mod pack;
pub(super) mod passwd;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::error::{Result, cannot};

/// Writes a file that does not exist yet, and the folders above it.
fn create(path: &Path, content: &str) -> Result {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(path)?.write_all(content.as_bytes())
    };
    Ok(write().map_err(cannot("write", path))?)
}

/// This program, as it was called: it need not be on the `PATH`.
fn quaycat() -> String {
    quoted(Path::new(&std::env::args_os().next().unwrap_or("quaycat".into())))
}

/// A path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+@:".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

//! The commands that make instances, apps and password hashes.

mod cargo;
mod contents;
mod dev;
mod hint;
mod init;
mod new;
mod pack;
mod passwd;
mod project;
mod vendored;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write conf/ and webapps/ for a new instance. Nothing is overwritten
    Init {
        /// The instance's folder
        dir: PathBuf,
    },
    /// Write a native app that builds as it is
    New(new::Options),
    /// Build an app in release mode and write its zip
    Pack(pack::Options),
    /// Serve one app, and rebuild and redeploy it on each change
    Dev(dev::Options),
    /// Read a password from the terminal or standard input, and print its hash
    Passwd,
}

pub(super) fn run(command: Command) -> Result {
    match command {
        Command::Init { dir } => init::run(&dir),
        Command::New(options) => new::run(&options),
        Command::Pack(options) => pack::run(&options),
        Command::Dev(options) => dev::run(&options),
        Command::Passwd => passwd::run(),
    }
}

/// Words an error as "cannot `verb` `path`: why".
fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}

/// Writes a file that does not exist yet, and the folders above it.
fn create(path: &Path, content: &str) -> Result {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(path)?.write_all(content.as_bytes())
    };
    Ok(write().map_err(cannot("write", path))?)
}

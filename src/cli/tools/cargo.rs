//! Runs cargo on an app, and learns from its JSON messages what it built and where.

use std::io::{BufRead, BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use super::Result;
use crate::cli::error::check_interrupt;

pub(super) enum Profile {
    Release,
    /// The build is killed once [`check_interrupt`] fails.
    Debug,
}

/// What the app's own package built.
#[derive(Default)]
pub(super) struct Artifacts {
    pub libraries: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
}

/// Builds the package in `folder`, a canonical path. Diagnostics go to standard error.
pub(super) fn build(folder: &Path, profile: Profile) -> Result<Artifacts> {
    let mut messages = tempfile::tempfile()?;
    let mut cargo = cargo(folder)?;
    cargo.args(["build", "--message-format=json-render-diagnostics"]).stdout(messages.try_clone()?);
    let status = match profile {
        Profile::Release => cargo.arg("--release").status(),
        Profile::Debug => run_until_interrupted(&mut cargo),
    };
    if !status.map_err(no_cargo)?.success() {
        return Err("the build failed".into());
    }
    messages.rewind()?;
    let mut built = Artifacts::default();
    for line in BufReader::new(messages).split(b'\n') {
        // The other lines are other kinds of message, or whatever a macro printed.
        let message: Value = serde_json::from_slice(&line?).unwrap_or_default();
        if path_in(&message["manifest_path"]) != Some(folder.join("Cargo.toml")) {
            continue;
        }
        if items(&message["target"]["kind"]).any(|kind| kind == "cdylib") {
            let files = items(&message["filenames"]).filter_map(path_in);
            built.libraries.extend(files.filter(|file| file.extension() == Some("so".as_ref())));
        }
        built.programs.extend(path_in(&message["executable"]));
    }
    Ok(built)
}

/// The folder that cargo builds the package in `folder` into.
pub(super) fn target_folder(folder: &Path) -> Result<PathBuf> {
    let mut cargo = cargo(folder)?;
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).stderr(Stdio::inherit());
    let output = cargo.output().map_err(no_cargo)?;
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(path_in(&metadata["target_directory"]).ok_or("cargo cannot read the app's Cargo.toml")?)
}

fn path_in(value: &Value) -> Option<PathBuf> {
    value.as_str().map(PathBuf::from)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Artifacts {
    /// Every local file that went into it, path dependencies included, from cargo's `.d` files.
    pub fn sources(&self) -> Vec<PathBuf> {
        let lists =
            self.libraries.iter().chain(&self.programs).map(|made| made.with_extension("d"));
        let mut sources = Vec::new();
        for rule in lists.filter_map(|list| fs::read_to_string(list).ok()) {
            let rule = rule.replace(r"\ ", "\0");
            let paths = rule.split_ascii_whitespace().skip(1);
            sources.extend(paths.map(|path| PathBuf::from(path.replace('\0', " "))));
        }
        sources
    }
}

/// Cargo as if typed in the app's folder, so that the app's `.cargo/config.toml` applies.
fn cargo(folder: &Path) -> io::Result<Command> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).stdin(Stdio::null());
    if let Some(target) = env::var_os("CARGO_TARGET_DIR").filter(|target| !target.is_empty()) {
        cargo.env("CARGO_TARGET_DIR", path::absolute(target)?);
    }
    Ok(cargo)
}

fn run_until_interrupted(cargo: &mut Command) -> io::Result<ExitStatus> {
    // A group of its own, so that the compilers can be ended with it.
    let mut child = cargo.process_group(0).spawn()?;
    while child.try_wait()?.is_none() {
        thread::sleep(Duration::from_millis(50));
        if check_interrupt().is_err() {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            break;
        }
    }
    child.wait()
}

fn no_cargo(error: io::Error) -> String {
    format!("cannot run cargo: {error}; building a native app needs Rust, with cargo on the PATH")
}

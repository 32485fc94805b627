//! Runs cargo on an app, and learns from its JSON messages what it built and where.

use std::io::{BufRead, BufReader, Seek};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs, io};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::Result;

/// How to build.
pub(super) enum Mode<'a> {
    Release,
    /// `pause` waits a moment, and says whether to give the build up.
    Debug {
        pause: &'a mut dyn FnMut() -> bool,
    },
}

/// What the app's own package yielded.
#[derive(Default)]
pub(super) struct Built {
    pub libraries: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: Target,
    filenames: Vec<PathBuf>,
    executable: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
}

/// Builds the package in `folder`, a canonical path. The compiler speaks on standard error.
pub(super) fn build(folder: &Path, mode: Mode) -> Result<Built> {
    let mut messages = tempfile::tempfile()?;
    let mut cargo = cargo(folder)?;
    cargo.args(["build", "--message-format=json-render-diagnostics"]).stdout(messages.try_clone()?);
    let status = match mode {
        Mode::Release => cargo.arg("--release").status(),
        Mode::Debug { pause } => run_until_given_up(&mut cargo, pause),
    };
    if !status.map_err(no_cargo)?.success() {
        return Err("the build failed".into());
    }
    messages.rewind()?;
    let mut built = Built::default();
    for line in BufReader::new(messages).split(b'\n') {
        // The other lines are other kinds of message, or whatever a macro printed.
        let Ok(artifact) = serde_json::from_slice::<Artifact>(&line?) else { continue };
        if artifact.manifest_path != folder.join("Cargo.toml") {
            continue;
        }
        if artifact.target.kind.iter().any(|kind| kind == "cdylib") {
            let is_library = |file: &PathBuf| file.extension().is_some_and(|kind| kind == "so");
            built.libraries.extend(artifact.filenames.into_iter().filter(is_library));
        }
        built.programs.extend(artifact.executable);
    }
    Ok(built)
}

/// The folder that cargo builds the package in `folder` into.
pub(super) fn target_folder(folder: &Path) -> Result<PathBuf> {
    #[derive(Deserialize)]
    struct Metadata {
        target_directory: PathBuf,
    }
    let mut cargo = cargo(folder)?;
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).stderr(Stdio::inherit());
    let output = cargo.output().map_err(no_cargo)?;
    if !output.status.success() {
        return Err("cargo cannot read the app's Cargo.toml".into());
    }
    Ok(serde_json::from_slice::<Metadata>(&output.stdout)?.target_directory)
}

impl Built {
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

fn run_until_given_up(
    cargo: &mut Command,
    pause: &mut dyn FnMut() -> bool,
) -> io::Result<ExitStatus> {
    // A group of its own, so that the compilers can be ended with it.
    let mut child = cargo.process_group(0).spawn()?;
    while child.try_wait()?.is_none() {
        if pause() {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            break;
        }
    }
    child.wait()
}

fn no_cargo(error: io::Error) -> String {
    format!("cannot run cargo: {error}; building a native app needs Rust, with cargo on the PATH")
}

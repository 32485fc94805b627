//! What a server and its child say to each other.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Section;
use super::sessions::SessionCall;
use crate::executor::{Running, Stats};

/// From the child.
#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Answered with a [`Setup`] and a [`Tuning`].
    Setup,
    /// These paths of `public/` may be served without asking the app. Answered with `()`.
    Unclaimed(HashSet<String>),
    /// Answered with the [`Tuning`] in force.
    Report(Box<Figures>),
    /// Answered with whether the server is stopping this child.
    MayStop,
    /// Answered with what the store said.
    Session(SessionCall),
    /// Not answered.
    Log(crate::telemetry::LogEvent),
}

/// What a version of an app is made from. Every start of its child gets the same.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub name: String,
    pub context_path: String,
    pub code: Code,
    pub params: BTreeMap<String, String>,
    pub root: OsString,
    pub data_dir: OsString,
    pub temp_dir: OsString,
    /// Set if the app has a `public/` folder.
    pub files: Option<Section>,
    /// What reports call its executor.
    pub executor: String,
}

/// Where an app's handlers are.
#[derive(Serialize, Deserialize)]
pub enum Code {
    Library(OsString),
    Builtin(String),
}

/// What the server's conf says to a child. A reload may change it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub executor: Section,
    pub compression: Section,
    pub io_threads: usize,
    pub log_level: String,
}

/// A child's executor at one instant.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    pub stats: Stats,
    /// Whether handlers run on the I/O threads.
    pub is_direct: bool,
    pub held_back: usize,
    pub running: Vec<Running>,
}

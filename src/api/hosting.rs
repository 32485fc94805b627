//! The seam between the container and an app, the same for built-in, embedded and native apps.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Handler, SessionStore};

/// What the container gives an app when it starts.
#[derive(Clone)]
pub struct Environment {
    /// The app's name, for the log.
    pub name: String,
    /// Where the app is served, such as `/shop`. Empty for `ROOT`.
    pub context_path: String,
    /// The parameters of `app.toml`, after the server's conf has overridden them.
    pub params: BTreeMap<String, String>,
    /// The app's own folder.
    pub root: PathBuf,
    /// A folder that survives redeploys. It is created on first use.
    pub data_dir: PathBuf,
    /// A folder for scratch files. It is created on first use.
    pub temp_dir: PathBuf,
    /// The app's sessions.
    pub sessions: Arc<dyn SessionStore>,
    /// The app's `public/` folder, if it has one.
    pub public: Option<Arc<dyn PublicFiles>>,
}

/// An app's `public/` folder. Paths are canonical and within the app. Its methods may block.
pub trait PublicFiles: Send + Sync {
    /// Whether the container has something to serve at `path`.
    fn contains(&self, path: &str) -> bool;

    /// Opens the file at `path`.
    fn open(&self, path: &str) -> io::Result<File>;

    /// The welcome files and the fallback. They never change.
    fn index_files(&self) -> IndexFiles;
}

/// The files of `public/` that answer for a folder, and for a missing path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexFiles {
    /// The names tried for a folder, in order.
    pub welcome: Vec<String>,
    /// The path of a single-page app's page.
    pub fallback: Option<String>,
}

impl IndexFiles {
    pub(crate) fn welcome(&self) -> impl Iterator<Item = &str> + Clone {
        self.welcome.iter().map(String::as_str)
    }
}

/// An app that has started.
///
/// `handle` turns the app's errors and panics into replies, and has logged them. So has the
/// producer of a streamed reply, whose error then only carries a status.
///
/// Dropping the instance runs the stop hooks. A producer that is still alive delays them until it
/// is dropped too, so whichever goes last must be dropped on a thread that may block.
pub trait Instance: Handler {
    /// Whether a mapping other than the default, a route or a filter matches this path within the
    /// app, or a filter matches a file that might answer it. The path then must not be served from
    /// `public/` without asking `handle`.
    ///
    /// It runs none of the app's own code and never blocks.
    fn has_route(&self, path: &str) -> bool;

    /// Runs the stop hooks now, even if a handler is still running. They never run twice. It
    /// blocks. A library from the first release cannot do this, and runs them when it is dropped.
    fn stop(&self);
}

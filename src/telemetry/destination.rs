//! The keys that say where a log goes, which both logs share.

use std::io;
use std::path::PathBuf;

use super::output::{Output, Rotation, Stream};
use crate::config::{self, ConfigError, Span, Table};

/// A file and its rotation, or else a standard stream.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Destination {
    file: Option<(PathBuf, Rotation)>,
    origin: Span,
}

impl Default for Destination {
    fn default() -> Self {
        Self { file: None, origin: Span::new("the default settings") }
    }
}

impl Destination {
    pub(super) fn read(table: &mut Table) -> config::Result<Self> {
        let path = table.path("file")?;
        let rotation = Rotation {
            daily: table.get_or("rotate_daily", true)?,
            size: Some(table.size("rotate_size", 0)?).filter(|size| *size > 0),
            keep: table.get_or("keep", 90)?,
        };
        if rotation.keep == 0 {
            let fix = "write how many rotated files to keep, from 1 up";
            return Err(table.error("keep", "would delete every rotated file at once", fix));
        }
        let stray = ["rotate_daily", "rotate_size", "keep"].into_iter().find(|key| table.has(key));
        if let (None, Some(key)) = (&path, stray) {
            return Err(table.error(key, "applies only to a file", "set `file`, or remove it"));
        }
        Ok(Self { file: path.map(|path| (path, rotation)), origin: table.span("file") })
    }

    /// Opens the file, or `standard` if none is set.
    pub(super) fn open(&self, standard: Stream) -> config::Result<Output> {
        match &self.file {
            Some((path, rotation)) => Output::file(path, *rotation).map_err(|error| {
                let problem = format!("cannot open the log {}: {error}", path.display());
                self.origin.error(problem, "name a file that the server's user may write")
            }),
            None => Output::standard(standard).map_err(|error| self.no_writer(&error)),
        }
    }

    /// The mistake for a process that has run out of threads or descriptors.
    pub(super) fn no_writer(&self, error: &io::Error) -> ConfigError {
        let fix = "raise the limits on threads and open files";
        self.origin.error(format!("cannot start the log's writer: {error}"), fix)
    }
}

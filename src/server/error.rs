//! The error that embedders see.

use std::{error, fmt, io};

use crate::config::ConfigError;

/// Why a server did not start or reload. For a mistake in the conf, it gives the line and the fix.
pub struct ServerError(Box<dyn error::Error + Send + Sync>);

impl From<ConfigError> for ServerError {
    fn from(mistake: ConfigError) -> Self {
        Self(mistake.into())
    }
}

impl From<io::Error> for ServerError {
    fn from(error: io::Error) -> Self {
        Self(error.into())
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// As `Display`, since this is what `main` prints when it returns one.
impl fmt::Debug for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for ServerError {}

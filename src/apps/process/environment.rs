//! Which of the server's environment variables an app's process gets.

use std::ffi::OsString;

use crate::config::{Result, Table};

/// What says where things are and how to behave, and holds no secret.
const USUAL: &str = "PATH HOME USER LOGNAME SHELL TERM TMPDIR TZ LANG LANGUAGE LC_* XDG_* \
    LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS JAVA_HOME DOTNET_ROOT \
    VIRTUAL_ENV PYTHONHOME PYTHONPATH PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE NODE_PATH GEM_HOME \
    GEM_PATH BUNDLE_PATH NODE_ENV RAILS_ENV RACK_ENV APP_ENV RUST_BACKTRACE RUST_LOG";

/// An app's `env` and `pass_env`.
#[derive(Clone, Debug, Default)]
pub struct EnvironmentConfig {
    pub values: Vec<(String, String)>,
    /// Names, each of which may end in `*`.
    pub passed: Vec<String>,
}

impl EnvironmentConfig {
    /// Reads them from an app's table.
    pub fn read(table: &mut Table) -> Result<Self> {
        Ok(Self { values: table.pairs("env")?, passed: table.list("pass_env")? })
    }

    /// The server's variables that are usual or that the app names, and any for which `also` holds.
    pub fn inherited(&self, also: impl Fn(&str) -> bool) -> Vec<(OsString, OsString)> {
        let is_passed = |name: &str| {
            let matches = |pattern: &str| {
                pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
            };
            also(name) || USUAL.split(' ').any(matches) || self.passed.iter().any(|it| matches(it))
        };
        std::env::vars_os().filter(|(name, _)| is_passed(&name.to_string_lossy())).collect()
    }
}

//! The `[sessions]` section of the conf file, and what an app may change of it.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::config::{self, Span, Table};

/// The `[sessions]` section of the conf file.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(super) location: Location,
    pub(super) key_prefix: String,
    pub(super) store_timeout: Duration,
    limits: Limits,
}

/// What one app sets for itself. What it leaves out comes from the conf file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AppSettings {
    timeout: Option<Duration>,
    max: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Limits {
    pub(super) timeout: Duration,
    pub(super) max: usize,
    pub(super) max_size: u64,
    pub(super) wait: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Location {
    Embedded,
    Memory,
    Shared(SecretUrl),
}

/// A URL that may hold a password, and so is never shown.
#[derive(Clone, PartialEq)]
pub(super) struct SecretUrl(String);

impl Default for Settings {
    fn default() -> Self {
        Self {
            location: Location::Embedded,
            key_prefix: "quaycat".into(),
            store_timeout: Duration::from_secs(1),
            limits: Limits {
                timeout: Duration::from_secs(30 * 60),
                max: 100_000,
                max_size: 256 * 1024,
                wait: Duration::from_secs(10),
            },
        }
    }
}

impl Settings {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let default = Self::default();
        let location = table.get::<String>("store")?.map(|text| Location::parse(text.trim()));
        Ok(Self {
            location: location.transpose()?.unwrap_or(Location::Embedded),
            limits: Limits {
                max_size: table.size("max_size", default.limits.max_size)?,
                wait: table.timeout("wait", default.limits.wait)?,
                ..default.limits_for(AppSettings::read(table)?)
            },
            store_timeout: table.timeout("store_timeout", default.store_timeout)?,
            key_prefix: table.get_or("key_prefix", default.key_prefix)?,
        })
    }

    pub(super) fn limits_for(&self, app: AppSettings) -> Limits {
        Limits {
            timeout: app.timeout.unwrap_or(self.limits.timeout),
            max: app.max.map_or(self.limits.max, NonZeroUsize::get),
            ..self.limits
        }
    }
}

impl AppSettings {
    /// Reads `timeout` and `max`.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let timeout = table.timeout("timeout", Duration::MAX)?;
        Ok(Self { timeout: table.has("timeout").then_some(timeout), max: table.get("max")? })
    }
}

impl Location {
    /// The mistakes quote no line of the file, as it may hold a password.
    fn parse(text: &str) -> config::Result<Self> {
        let mistake = |problem, fix| Err(Span::new("sessions.store").error(problem, fix));
        let url = SecretUrl(text.into());
        match text.to_lowercase().as_str() {
            "embedded" => Ok(Self::Embedded),
            "memory" => Ok(Self::Memory),
            other if other.starts_with("rediss:") || other.starts_with("valkeys:") => mistake(
                "TLS to the session store is not supported",
                "use redis:// on a private network, or through a TLS tunnel such as stunnel",
            ),
            _ if url.connection_info().is_ok() => Ok(Self::Shared(url)),
            _ => mistake(
                "this is not a session store",
                "write \"embedded\", \"memory\" or \"redis://user:password@host:6379/0\", with \
                 any of / ? # % in the password percent-encoded",
            ),
        }
    }
}

impl SecretUrl {
    pub(super) fn connection_info(&self) -> redis::RedisResult<ConnectionInfo> {
        self.0.as_str().into_connection_info()
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretUrl(..)")
    }
}

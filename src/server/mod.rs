//! The server as a whole: the one place where its parts are wired, reloaded and stopped.

mod admin;
mod banner;
mod builder;
pub(crate) mod child;
mod connectors;
mod executors;
mod figures;
mod housekeeping;
mod running;
mod settings;
mod signals;
mod trimmer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::{error, fmt, io};

pub use builder::ServerBuilder;
pub(crate) use settings::{ConfSource, DEFAULT_CONF};

use crate::config::ConfigError;
use running::Running;

/// A running Quaycat, inside your own program. Dropping it drains and stops it.
///
/// ```
/// use quaycat::{App, Server};
///
/// let server = Server::builder()
///     .set("connector.http.listen=127.0.0.1:0")
///     .set("admin.enabled=false")
///     .app("hello", || App::new().get("/", |_| Ok(quaycat::reply::text("Hello"))))
///     .start()?;
/// println!("http://{}/hello/", server.address("http").ok_or("no such connector")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server(Arc<Running>);

impl Server {
    /// A server with every setting at its default, and no apps.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The TCP address of the connector with this name, or of `admin`.
    pub fn address(&self, connector: &str) -> Option<SocketAddr> {
        let endpoints = self.0.endpoints();
        endpoints.iter().find(|endpoint| endpoint.name == connector)?.address.socket_addr()
    }

    /// Reads the conf again and applies it. If it has a mistake, nothing changes.
    pub fn reload(&self) -> Result<(), ServerError> {
        self.0.reload()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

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

//! Sets up a server from code.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::running::Running;
use super::{ConfSource, Server, ServerError, connectors, signals};
use crate::api::App;
use crate::config::Span;
use crate::deploy::{AppFactory, AppName, Survey};
use crate::executor::Kinds;

/// Sets up a [`Server`]. Settings have the keys of the conf file.
#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) source: ConfSource,
    apps: Vec<(String, AppFactory)>,
}

impl ServerBuilder {
    /// Reads settings from this conf file, at the start and on each reload.
    pub fn conf(mut self, path: impl Into<PathBuf>) -> Self {
        self.source.file = Some(path.into());
        self
    }

    /// Overrides one setting, as `--set` does: `"executor.default.kind=jetty"`.
    pub fn set(mut self, assignment: impl Into<String>) -> Self {
        self.source.assignments.push(assignment.into());
        self
    }

    /// The kinds of executor that the conf may select, your own among them.
    pub fn kinds(mut self, kinds: Kinds) -> Self {
        self.source.kinds = kinds;
        self
    }

    /// Serves an app at `/NAME`, or at `/` if it is named `ROOT`. `[app.NAME]` applies to it.
    /// `make` is called each time that the app starts.
    pub fn app(mut self, name: &str, make: impl Fn() -> App + Send + Sync + 'static) -> Self {
        self.apps.push((name.into(), Arc::new(make)));
        self
    }

    /// Validates the settings as a start would, but binds nothing.
    pub fn check(&self) -> Result<(), ServerError> {
        self.warnings().map(drop)
    }

    /// As [`check`](Self::check), and gives what a start would warn of.
    pub(crate) fn warnings(&self) -> Result<Vec<String>, ServerError> {
        let embedded: Vec<AppName> = self.embedded()?.into_keys().collect();
        let settings = self.source.read(&embedded)?;
        connectors::load_rules(&settings)?;
        Ok([Survey::take(&settings.deploy, &embedded).remarks, settings.warnings()].concat())
    }

    /// Starts serving, and returns once every app has started or failed.
    pub fn start(self) -> Result<Server, ServerError> {
        let server = self.begin_start()?;
        server.0.finish_start()?;
        Ok(server)
    }

    /// As [`start`](Self::start), but calls `pause` while apps start, and gives up if it says so.
    pub(crate) fn start_unless(
        self,
        mut pause: impl FnMut() -> bool,
    ) -> Result<Option<Server>, ServerError> {
        let server = self.begin_start()?;
        while server.0.deployer.is_busy() {
            if pause() {
                return Ok(None);
            }
        }
        server.0.finish_start()?;
        Ok(Some(server))
    }

    pub(super) fn begin_start(self) -> Result<Server, ServerError> {
        let embedded = self.embedded()?;
        Running::begin_start(self.source, embedded).map(Server)
    }

    /// Serves as the `quaycat` command does: prints the addresses, reloads on SIGHUP, and drains
    /// and returns on SIGTERM or SIGINT.
    pub fn run(self) -> Result<(), ServerError> {
        signals::run(self)
    }

    fn embedded(&self) -> Result<BTreeMap<AppName, AppFactory>, ServerError> {
        let named = self.apps.iter().map(|(name, make)| {
            let unusable = || {
                let fix = "write `shop` for /shop, `ROOT` for /, or `api#v2` for /api/v2";
                Span::new("ServerBuilder::app").error(format!("`{name}` cannot name an app"), fix)
            };
            Ok((AppName::new(None, name).ok_or_else(unusable)?, make.clone()))
        });
        named.collect()
    }
}

//! The manager's commands on one app.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::Outcome;
use crate::api::{Fields, RequestBody};
use crate::deploy::{AppName, AppState, AppStatus};
use crate::server::state::ServerState;

/// The app that a command names. It displays as its context path.
pub(super) struct Target<'a> {
    server: &'a ServerState,
    pub name: AppName,
}

/// The virtual host that a command names. `None` is the default one, which Tomcat calls localhost.
pub(super) fn host_of(query: &Fields) -> Option<String> {
    let host = query.get("host")?.to_ascii_lowercase();
    (!host.is_empty() && host != "localhost").then_some(host)
}

impl<'a> Target<'a> {
    pub fn of(server: &'a ServerState, query: &Fields) -> Result<Self, String> {
        if query.get("version").is_some_and(|version| !version.is_empty()) {
            return Err(
                "Versions are not kept side by side: leave out `version`, and deploy with \
                        update=true, which drops no request"
                    .into(),
            );
        }
        let (host, path) = (host_of(query), query.get("path"));
        let name = match path {
            Some(path) => AppName::at_path(host.as_deref(), path),
            None => archive_of(query)
                .and_then(|zip| AppName::new(host.as_deref(), zip.file_stem()?.to_str()?)),
        };
        let invalid = || format!("Invalid context path [{}] was specified", path.unwrap_or("null"));
        Ok(Self { server, name: name.ok_or_else(invalid)? })
    }

    /// Deploys `upload`, or else the file on this machine that `war` names.
    pub fn deploy(&self, query: &Fields, upload: Option<&mut RequestBody>) -> Outcome {
        if query.get("config").is_some() {
            return Err("Context files are not supported: put app.toml in the zip".into());
        }
        if let Ok(present) = self.app() {
            if !query.get("update").is_some_and(|update| update.eq_ignore_ascii_case("true")) {
                return Err(format!("Application already exists at path [{self}]"));
            }
            if present.source.is_none() {
                return Err(format!("The application at [{self}] is set up in the conf file"));
            }
        }
        let deployer = &self.server.deployer;
        let installed = match (upload, archive_of(query)) {
            (Some(upload), _) => deployer.install(&self.name, upload),
            (None, Some(zip)) if zip.is_absolute() && zip.is_file() => File::open(zip)
                .map_err(|error| format!("cannot read {}: {error}", zip.display()))
                .and_then(|mut zip| deployer.install(&self.name, &mut zip)),
            _ => Err("PUT a zip, or give the full path of one on the server as `war`".into()),
        };
        self.report(installed, "deploy", "Deployed")
    }

    pub fn undeploy(&self) -> Outcome {
        self.app()?;
        self.report(self.server.deployer.remove(&self.name), "undeploy", "Undeployed")
    }

    pub fn start(&self) -> Outcome {
        let started = match self.app()?.state {
            AppState::Running => Ok(()),
            _ => self.server.deployer.restart(&self.name),
        };
        self.report(started, "start", "Started")
    }

    pub fn stop(&self) -> Outcome {
        self.app()?;
        self.server.deployer.stop(&self.name);
        self.report(Ok(()), "stop", "Stopped")
    }

    pub fn reload(&self) -> Outcome {
        let reloaded = match self.app()?.state {
            AppState::Stopped => Err("it is stopped; use `start`".into()),
            _ => self.server.deployer.restart(&self.name),
        };
        self.report(reloaded, "reload", "Reloaded")
    }

    /// Counts sessions by minutes unused, then ends those unused for at least `idle` minutes.
    pub fn sessions(&self, idle: Option<&str>) -> Outcome {
        self.app()?;
        let not_minutes = |_| "`idle` must be a whole number of minutes".to_owned();
        let idle = idle.map(str::parse::<i32>).transpose().map_err(not_minutes)?;
        let (sessions, app) = (&self.server.sessions, self.name.to_string());
        let store_failed = |error| format!("The session store failed: {error}");
        let mut by_minute = BTreeMap::<u64, usize>::new();
        for unused in sessions.idle_times(&app).map_err(store_failed)? {
            *by_minute.entry(unused.as_secs() / 60).or_default() += 1;
        }
        let mut lines =
            vec![format!("Session information for application at context path [{self}]")];
        lines.extend(by_minute.into_iter().map(|(minute, count)| {
            let from = if minute == 0 { String::new() } else { format!("{minute} - ") };
            format!("Inactive for [{from}<{}] minutes: [{count}] sessions", minute + 1)
        }));
        // To Tomcat, a negative number means that none is to be ended.
        if let Some(minutes) = idle.and_then(|idle| u64::try_from(idle).ok()) {
            let ended = sessions.expire_idle(&app, Duration::from_secs(minutes * 60));
            let ended = ended.map_err(store_failed)?;
            lines.push(format!(
                "Inactive for [>{minutes}] minutes: [{ended}] sessions were expired"
            ));
        }
        Ok(lines)
    }

    fn app(&self) -> Result<AppStatus, String> {
        let app = self.server.deployer.app(&self.name);
        app.ok_or_else(|| format!("No context exists named [{self}]"))
    }

    fn report(&self, result: Result<(), String>, verb: &str, done: &str) -> Outcome {
        let what = format!("application at context path [{self}]");
        result.map_err(|reason| format!("Failed to {verb} {what}: {reason}"))?;
        Ok(vec![format!("{done} {what}")])
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.name.context_path().trim_start_matches('/'))
    }
}

fn archive_of(query: &Fields) -> Option<&Path> {
    query.get("war").map(|war| Path::new(war.strip_prefix("file:").unwrap_or(war)))
}

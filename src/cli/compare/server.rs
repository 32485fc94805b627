//! Starts temporary servers as child processes, probes them and reads their `/status`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use bytes::Bytes;
use http::Response;
use http::header::LOCATION;
use serde::Deserialize;
use tempfile::TempDir;

use super::client::{Request, fetch};
use super::temp_server::PORTS;
use crate::apps::blocking::{Dispatcher, ExecutorStats};
use crate::cli::conf::ConfOptions;
use crate::cli::loadtest::{Process, Result, check_interrupt};
use crate::executor::Stats;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// An isolated app reports its stats every 200 ms.
const REPORTING_LAG: Duration = Duration::from_millis(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct TempServer {
    // Before `folder`, so that the process stops before its folder goes.
    pub process: Process,
    pub port: u16,
    admin_port: u16,
    pub folder: TempDir,
}

/// Where a request runs, under the conf as it stands.
pub(super) struct Route {
    /// As `/status` names it, which is `SECTION/APP` for an app in a process of its own.
    pub executor: String,
    /// The `[executor.NAME]` that sizes it.
    pub section: String,
    pub kind: String,
    /// Of one request on an idle server.
    pub latency: Duration,
}

/// The part of `/status` that is used.
#[derive(Deserialize)]
struct Status {
    executors: BTreeMap<String, ExecutorStats>,
    apps: BTreeMap<String, AppStatus>,
}

#[derive(Deserialize)]
struct AppStatus {
    path: String,
    host: Option<String>,
    error: Option<String>,
}

impl TempServer {
    /// Starts a server with these assignments after the user's, and waits until its apps are up.
    pub fn start(conf: &ConfOptions, assignments: &[String]) -> Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("quaycat-").permissions(private).tempdir()?;
        let mut command = Command::new(env::current_exe()?);
        command.arg("temp-server").arg(folder.path());
        if let Some(file) = conf.file() {
            command.arg("--conf").arg(file);
        }
        command.args(conf.set.iter().chain(assignments).map(|one| format!("--set={one}")));
        let mut process = Process::start(&mut command)?;
        // `deploy.start_timeout` bounds this wait.
        loop {
            let written = fs::read_to_string(folder.path().join(PORTS)).unwrap_or_default();
            if let Some((port, admin)) = written.strip_suffix('\n').and_then(|l| l.split_once(' '))
            {
                let (port, admin_port) = (port.parse()?, admin.parse()?);
                return Ok(Self { process, port, admin_port, folder });
            }
            check_interrupt()?;
            process.check_alive()?;
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Fails, with advice, unless the request answers 2xx from an executor.
    pub fn route(&self, request: &Request) -> Result<Route> {
        // The first request may do what later ones do not, such as reading a file from disk.
        self.check(request)?;
        let before = self.fresh_status()?;
        let started = Instant::now();
        self.check(request)?;
        let latency = started.elapsed();
        let after = self.fresh_status()?;

        let accepted = |of: &ExecutorStats| of.stats.completed + of.stats.submitted_count as u64;
        let has_new_request = |(name, now): &(&String, &ExecutorStats)| {
            before.executors.get(*name).is_some_and(|then| accepted(now) > accepted(then))
        };
        if let Some((name, executor)) = after.executors.iter().find(has_new_request) {
            let isolated = name.rsplit_once('/').filter(|(_, app)| after.apps.contains_key(*app));
            let section = isolated.map_or(name.as_str(), |(section, _)| section).into();
            return Ok(Route {
                executor: name.clone(),
                section,
                kind: executor.stats.kind.clone(),
                latency,
            });
        }
        let direct =
            after.executors.iter().find(|(_, executor)| executor.dispatcher == Dispatcher::Direct);
        let advice = direct.map_or(String::new(), |(name, _)| {
            format!("\nif it has a handler, add --set executor.{name}.dispatcher=all")
        });
        Err(format!(
        "{} is answered on an I/O thread, as a file is, so no executor makes a difference{advice}",
        request.target
    )
    .into())
    }

    /// Fails, with advice, unless the request answers 2xx.
    pub fn check(&self, request: &Request) -> Result {
        let target = &request.target;
        let reply = fetch(self.port, request).map_err(|error| {
            self.process.failure(&format!("gave no whole reply to {target}: {error}"))
        })?;
        if reply.status().is_success() {
            return Ok(());
        }
        let advice = advice(&reply, &self.status()?);
        Err(format!(
            "{target} answers {}, and only 2xx is worth measuring\n{advice}",
            reply.status()
        )
        .into())
    }

    fn status(&self) -> Result<Status> {
        let reply = fetch(self.admin_port, &Request::get("/status"))?;
        Ok(serde_json::from_slice(reply.body())?)
    }

    /// As `status`, once isolated apps have reported all that has happened so far.
    fn fresh_status(&self) -> Result<Status> {
        thread::sleep(REPORTING_LAG);
        self.status()
    }

    /// An executor's stats, once it has finished what the last client left it.
    pub fn idle_executor(&self, executor: &str) -> Result<Stats> {
        let started = Instant::now();
        loop {
            let is_isolated = executor.contains('/');
            let mut status = if is_isolated { self.fresh_status() } else { self.status() }?;
            let stats = status.executors.remove(executor).ok_or("no such executor")?.stats;
            if stats.submitted_count == 0 {
                return Ok(stats);
            }
            if started.elapsed() > DRAIN_TIMEOUT {
                let stuck = format!("was still running requests {DRAIN_TIMEOUT:?} after wrk ended");
                return Err(self.process.failure(&stuck));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

fn advice(reply: &Response<Bytes>, status: &Status) -> String {
    let login = "for a basic login, add -H 'Authorization: Basic ...'; \
                 to leave out every filter, logins too, add --set 'filter=[]'";
    match (reply.status().as_u16(), reply.headers().get(LOCATION)) {
        (300..=399, Some(location)) => format!(
            "it redirects to {}; compare that path instead\n\
             if the app insists on HTTPS, add -H 'X-Forwarded-Proto: https'\n{login}",
            String::from_utf8_lossy(location.as_bytes()).escape_debug()
        ),
        (401 | 403, _) => login.into(),
        (405, _) => "for a POST, add --body FILE".into(),
        _ => {
            let apps = status.apps.values().map(|app| {
                let host = app.host.as_ref().map(|host| format!(", with -H 'Host: {host}'"));
                let error = app.error.as_ref().map(|error| format!(", not started: {error}"));
                format!("\n  {}{}{}", app.path, host.unwrap_or_default(), error.unwrap_or_default())
            });
            let body = String::from_utf8_lossy(&reply.body()[..reply.body().len().min(200)]);
            format!("it said {:?}\nthe apps are:{}", body.trim(), apps.collect::<String>())
        }
    }
}

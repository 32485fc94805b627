//! Single requests: whether the path is fit to measure, and which executor runs it.

use std::time::{Duration, Instant};

use super::client::{Reply, Request, fetch};
use super::server::{ExecutorStatus, Status, TempServer};
use crate::cli::error::Result;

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

/// Fails, with advice, unless the request answers 2xx from an executor.
pub(super) fn route(server: &TempServer, request: &Request) -> Result<Route> {
    // The first request may do what later ones do not, such as reading a file from disk.
    check(server, request)?;
    let before = server.fresh_status()?;
    let started = Instant::now();
    check(server, request)?;
    let latency = started.elapsed();
    let after = server.fresh_status()?;

    let accepted = |executor: &ExecutorStatus| executor.completed + executor.submitted_count;
    let has_new_request = |(name, now): &(&String, &ExecutorStatus)| {
        before.executors.get(*name).is_some_and(|then| accepted(now) > accepted(then))
    };
    if let Some((name, executor)) = after.executors.iter().find(has_new_request) {
        let isolated = name.rsplit_once('/').filter(|(_, app)| after.apps.contains_key(*app));
        let section = isolated.map_or(name.as_str(), |(section, _)| section).into();
        return Ok(Route { executor: name.clone(), section, kind: executor.kind.clone(), latency });
    }
    let direct = after.executors.iter().find(|(_, executor)| executor.dispatcher == "direct");
    let advice = direct.map_or(String::new(), |(name, _)| {
        format!("\nif it has a handler, add --set executor.{name}.dispatcher=all")
    });
    Err(format!(
        "{} is answered on an I/O thread, as a file is, so no executor makes a difference{advice}",
        request.target
    )
    .into())
}

pub(super) fn check(server: &TempServer, request: &Request) -> Result {
    let target = &request.target;
    let reply = fetch(server.port, request).map_err(|error| {
        server.process.failure(&format!("gave no whole reply to {target}: {error}"))
    })?;
    if reply.status.is_success() {
        return Ok(());
    }
    let advice = advice(&reply, &server.status()?);
    Err(format!("{target} answers {}, and only 2xx is worth measuring\n{advice}", reply.status)
        .into())
}

fn advice(reply: &Reply, status: &Status) -> String {
    let login = "for a basic login, add -H 'Authorization: Basic ...'; \
                 to leave out every filter, logins too, add --set 'filter=[]'";
    match (reply.status.as_u16(), &reply.location) {
        (300..=399, Some(location)) => format!(
            "it redirects to {}; compare that path instead\n\
             if the app insists on HTTPS, add -H 'X-Forwarded-Proto: https'\n{login}",
            location.escape_debug()
        ),
        (401 | 403, _) => login.into(),
        (405, _) => "for a POST, add --body FILE".into(),
        _ => {
            let apps = status.apps.values().map(|app| {
                let host = app.host.as_ref().map(|host| format!(", with -H 'Host: {host}'"));
                let error = app.error.as_ref().map(|error| format!(", not started: {error}"));
                format!("\n  {}{}{}", app.path, host.unwrap_or_default(), error.unwrap_or_default())
            });
            let body = String::from_utf8_lossy(&reply.body[..reply.body.len().min(200)]);
            format!("it said {:?}\nthe apps are:{}", body.trim(), apps.collect::<String>())
        }
    }
}

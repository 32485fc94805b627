//! Liveness and readiness. Neither depends on load: a busy node is still worth sending requests to.

use http::StatusCode;
use serde_json::json;

use super::Admin;
use crate::api::{Request, Response, ResponseExt, Result, reply};
use crate::apps::ProcessState;
use crate::deploy::{AppState, AppStatus};

pub(super) fn live(_: &mut Request) -> Result<Response> {
    reply::json(&json!({ "status": "UP" }))
}

/// Up from the end of the server's start until it begins to stop, provided that every app named by
/// `?app=` is serving.
pub(super) fn ready(request: &mut Request) -> Result<Response> {
    let (_, server) = Admin::of(request)?;
    if server.is_stopping() {
        return down("the server is stopping".into());
    }
    if server.is_starting() {
        return down("the apps are starting".into());
    }
    for name in request.query().all("app") {
        let apps = server.deployer.snapshot().apps.clone();
        if !apps.iter().any(|app| app.name.to_string() == name && is_serving(app)) {
            return down(format!("{name} is not serving"));
        }
    }
    live(request)
}

pub(super) fn is_serving(app: &AppStatus) -> bool {
    app.state == AppState::Running
        && app.process().is_none_or(|process| process.state == ProcessState::Running)
}

fn down(reason: String) -> Result<Response> {
    let response = reply::json(&json!({ "status": "DOWN", "reason": reason }))?;
    Ok(response.with_status(StatusCode::SERVICE_UNAVAILABLE))
}

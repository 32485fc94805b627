//! Tomcat's manager text API.
//!
//! As in Tomcat, a command that fails is still a 200, and the first line starts with `OK - ` or
//! `FAIL - `. Scripts read replies line by line, so no name or message may break a line.

mod apps;
mod reports;

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::io;

use http::{Method, StatusCode};

use self::apps::Target;
use super::access;
use crate::api::fault::OneLine;
use crate::api::{Error, Request, Response, Result, reply};
use crate::deploy::AppName;
use crate::server::state::ServerState;

/// The lines of a reply, or why the command failed. Neither has its prefix yet.
type Outcome = std::result::Result<Vec<String>, String>;

pub(super) fn only_reads(command: &str) -> bool {
    matches!(command, "list" | "serverinfo" | "threaddump" | "sessions")
}

#[derive(Default)]
pub(super) struct Manager {
    /// The apps that a command is changing. Two at once could undo each other's files.
    in_service: Mutex<BTreeSet<AppName>>,
}

impl Manager {
    pub fn answer(&self, request: &mut Request, server: &ServerState) -> Result<Response> {
        let command = request.path_info().unwrap_or("/")[1..].to_owned();
        let is_upload = request.method() == Method::PUT && command == "deploy";
        // Not HEAD either, which link checkers take to be harmless.
        if request.method() != Method::GET && !is_upload {
            let allowed = if command == "deploy" { "GET, PUT" } else { "GET" };
            request.add_reply_header(http::header::ALLOW, allowed.try_into()?);
            return Err(Error::from_status(StatusCode::METHOD_NOT_ALLOWED));
        }
        let (prefix, lines) = match self.run(&command, request, server) {
            Ok(lines) => ("OK", lines),
            Err(reason) => ("FAIL", vec![reason]),
        };
        // A client that is still sending would see a broken pipe, and not the reason.
        io::copy(request.body(), &mut io::sink())?;
        let one_line = |line: &String| OneLine(line.replace('\n', " ")).to_string();
        let lines: Vec<String> = lines.iter().map(one_line).collect();
        if !only_reads(&command) {
            let user = access::user_name(request);
            tracing::info!("{user} ran the manager's {command}: {prefix} - {}", lines[0]);
        }
        Ok(reply::text(format!("{prefix} - {}\n", lines.join("\n"))))
    }

    fn run(&self, command: &str, request: &mut Request, server: &ServerState) -> Outcome {
        let query = request.query().clone();
        let change = match command {
            "list" => return reports::list(server, &query),
            "serverinfo" => return Ok(reports::server_info()),
            "threaddump" => return Ok(reports::thread_dump(server)),
            "sessions" => return Target::of(server, &query)?.sessions(None),
            "expire" => return Target::of(server, &query)?.sessions(query.get("idle")),
            "deploy" => {
                let target = Target::of(server, &query)?;
                let upload = (request.method() == Method::PUT).then(|| request.body());
                return self.alone(&target, || target.deploy(&query, upload));
            }
            "undeploy" => Target::undeploy,
            "start" => Target::start,
            "stop" => Target::stop,
            "reload" => Target::reload,
            _ => return Err(format!("Unknown command [/{command}]")),
        };
        let target = Target::of(server, &query)?;
        self.alone(&target, || change(&target))
    }

    fn alone(&self, target: &Target, change: impl FnOnce() -> Outcome) -> Outcome {
        if !self.in_service.lock().insert(target.name.clone()) {
            return Err(format!("The application [{target}] is already being serviced"));
        }
        let outcome = change();
        self.in_service.lock().remove(&target.name);
        outcome
    }
}

//! One app as requests reach it: its files, its handlers, or the server behind it.

use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::StatusCode;
use http::header::{CONTENT_TYPE, SET_COOKIE, VARY};

use super::not_found;
use crate::api::{CleanPath, Result};
use crate::apps::blocking::{Outcome, PublicFile, Runner};
use crate::apps::files::PublicFolder;
use crate::apps::process::Backend;
use crate::exchange::{Exchange, Response, Retirement, add_slash, error_response, refuse};
use crate::telemetry::AppCounters;

/// An app at its context path.
pub struct Mount {
    pub name: String,
    /// Such as `/shop`. Empty for the root.
    pub context_path: String,
    pub meter: Arc<AppCounters>,
    pub max_body_size: u64,
    pub target: Target,
    /// The deployer counts this one's holders to learn when the version has drained.
    pub retirement: Arc<Retirement>,
}

/// What answers an app's requests.
pub enum Target {
    /// Handlers, files or both, in this process.
    Local { runner: Option<Arc<Runner>>, files: Option<Arc<PublicFolder>> },
    /// Another HTTP server.
    Upstream(Arc<Backend>),
    /// A child process, which answers all but the files that it says no filter or route wants.
    Isolated {
        backend: Arc<Backend>,
        files: Option<Arc<PublicFolder>>,
        unclaimed: Arc<ArcSwap<HashSet<String>>>,
    },
    /// Nothing, for the reason that clients are given.
    Unavailable(&'static str),
}

impl Mount {
    /// The app's files. Guards have to allow for its welcome files and its `fallback`.
    pub(super) fn files(&self) -> Option<&PublicFolder> {
        match &self.target {
            Target::Local { files, .. } | Target::Isolated { files, .. } => files.as_deref(),
            _ => None,
        }
    }

    pub(super) async fn serve(&self, mut exchange: Box<Exchange>) -> Response {
        if let Some(upload) = &mut exchange.upload
            && let Err(error) = upload.limit_to(self.max_body_size)
        {
            return error_response(&error);
        }
        let context_length = self.context_path.len();
        let within = &exchange.path.as_str()[context_length..];
        if let Some(files) = self.files_for(within)
            // Boxed here and below, so that each kind of request carries only what it needs.
            && let Some(reply) = Box::pin(files.serve(&exchange.head, &exchange.path, within)).await
        {
            return reply;
        }
        match &self.target {
            Target::Local { .. } if within.is_empty() => add_slash(&exchange.head, &exchange.path),
            Target::Local { runner: None, .. } => not_found(),
            Target::Local { runner: Some(runner), files } => match runner
                .run(exchange, context_length)
                .await
            {
                Ok(Outcome::Reply(reply)) => reply,
                Ok(Outcome::Live(opening, link)) => opening.begin(link, self.retirement.clone()),
                Ok(Outcome::Public(file)) => {
                    let Some(files) = files else { return not_found() };
                    let reply = Box::pin(serve_for_handler(files, &self.context_path, *file)).await;
                    reply.unwrap_or_else(|error| error_response(&error))
                }
                Err(error) => error_response(&error),
            },
            Target::Upstream(backend) | Target::Isolated { backend, .. } => {
                Box::pin(backend.proxy().forward(*exchange, context_length, &self.retirement)).await
            }
            Target::Unavailable(reason) => refuse(StatusCode::SERVICE_UNAVAILABLE, *reason),
        }
    }

    /// The app's files, if this path may be served from them without asking its code.
    fn files_for(&self, within: &str) -> Option<&PublicFolder> {
        match &self.target {
            _ if within.is_empty() => None,
            Target::Local { files: Some(files), runner } => runner
                .as_ref()
                .is_none_or(|runner| !runner.instance.claims(within))
                .then_some(files),
            Target::Isolated { files: Some(files), unclaimed, .. } => {
                unclaimed.load().contains(within).then_some(files)
            }
            _ => None,
        }
    }
}

/// Serves the file that a handler named, with the headers that it and its filters set.
async fn serve_for_handler(
    files: &PublicFolder,
    context_path: &str,
    file: PublicFile,
) -> Result<Response> {
    let PublicFile { path: within, request, overlay } = &file;
    // After a forward this is not the request's path. It is decoded, so it must not be again.
    let path = format!("{context_path}{within}").replace('%', "%25").replace(';', "%3B");
    let path = CleanPath::parse(&path)?;
    let is_read = matches!(request.method, http::Method::GET | http::Method::HEAD);
    let reply = match overlay.status {
        StatusCode::OK if is_read => files.serve(request, &path, within).await,
        status => files.serve_as(status, request, within).await,
    };
    let mut reply = reply.unwrap_or_else(not_found);
    for name in overlay.headers.keys() {
        if ![VARY, SET_COOKIE].contains(name)
            && (name != CONTENT_TYPE || reply.status() == overlay.status)
        {
            reply.headers_mut().remove(name);
        }
        for value in overlay.headers.get_all(name) {
            reply.headers_mut().append(name, value.clone());
        }
    }
    Ok(reply)
}

//! One app as requests reach it: its files, its handlers, or the server behind it.

use std::collections::HashSet;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::header::{CONTENT_TYPE, SET_COOKIE, VARY};
use http::{StatusCode, request, response};

use super::not_found;
use crate::api::{CleanPath, Result};
use crate::bridge::{Outcome, Runner};
use crate::exchange::{Exchange, Reply, Retirement, add_slash, refuse, reply_from_error};
use crate::files::PublicFolder;
use crate::observe::Meter;
use crate::upstream::Backend;

/// An app at its context path.
pub struct Mount {
    pub name: String,
    /// Such as `/shop`. Empty for the root.
    pub context_path: String,
    pub meter: Arc<Meter>,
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
    /// The names that a folder's path may stand for, which guards have to allow for.
    pub(super) fn welcome_files(&self) -> &[String] {
        match &self.target {
            Target::Local { files: Some(files), .. }
            | Target::Isolated { files: Some(files), .. } => files.welcome_files(),
            _ => &[],
        }
    }

    pub(super) async fn serve(&self, mut exchange: Exchange) -> Reply {
        if let Some(upload) = &mut exchange.upload
            && let Err(error) = upload.limit_to(self.max_body_size)
        {
            return reply_from_error(&error);
        }
        let within = &exchange.path.as_str()[self.context_path.len()..];
        let (runner, files) = match &self.target {
            Target::Local { runner, files } => (runner, files),
            Target::Upstream(backend) | Target::Isolated { backend, .. } => {
                if let Target::Isolated { files: Some(files), unclaimed, .. } = &self.target
                    && unclaimed.load().contains(within)
                    && let Some(reply) = files.serve(&exchange.head, &exchange.path, within).await
                {
                    return reply;
                }
                let proxy = backend.proxy();
                return Box::pin(proxy.forward(
                    exchange,
                    self.context_path.len(),
                    &self.retirement,
                ))
                .await;
            }
            Target::Unavailable(reason) => return refuse(StatusCode::SERVICE_UNAVAILABLE, *reason),
        };
        if within.is_empty() {
            return add_slash(&exchange.head, &exchange.path);
        }
        if let Some(files) = files
            && !runner.as_ref().is_some_and(|runner| runner.instance.claims(within))
            && let Some(reply) = files.serve(&exchange.head, &exchange.path, within).await
        {
            return reply;
        }
        let Some(runner) = runner else { return not_found() };
        match (runner.run(exchange, self.context_path.len()).await, files) {
            (Ok(Outcome::Reply(reply)), _) => reply,
            (Ok(Outcome::Live(opening, link)), _) => opening.begin(link, self.retirement.clone()),
            (Ok(Outcome::Public { path, request, overlay }), Some(files)) => {
                let reply = Box::pin(serve_for_handler(
                    files,
                    &self.context_path,
                    &path,
                    &request,
                    overlay,
                ))
                .await;
                reply.unwrap_or_else(|error| reply_from_error(&error))
            }
            (Ok(Outcome::Public { .. }), None) => not_found(),
            (Err(error), _) => reply_from_error(&error),
        }
    }
}

/// Serves the file that a handler named, with the headers that it and its filters set.
async fn serve_for_handler(
    files: &PublicFolder,
    context_path: &str,
    within: &str,
    request: &request::Parts,
    overlay: response::Parts,
) -> Result<Reply> {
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

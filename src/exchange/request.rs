//! A request as the I/O threads see it, whatever the protocol.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::request::Parts;

use super::{ConnectionHandle, IncomingBody, Response, headers};
use crate::api::{CleanPath, Peer};

/// A request that has passed the connector's checks. It never leaves its I/O thread.
pub struct Exchange {
    /// Has at most one `Host` header, which is well-formed and agrees with the target.
    pub head: Parts,
    /// The canonical path, from the server's root.
    pub path: CleanPath,
    /// How much of `path` names the app. Routing sets it.
    pub context_length: usize,
    /// Who sent it.
    pub peer: Peer,
    /// The body, still unread. `None` if there is none.
    pub body: Option<Box<IncomingBody>>,
    /// The connection that it came on.
    pub connection: Rc<dyn ConnectionHandle>,
    /// How long the client may go without reading the reply.
    pub write_timeout: Duration,
    /// Routing sets it if the conf file has filters.
    pub guards: Option<Rc<dyn Guards>>,
}

/// The conf file's guards, for a request that turns out to lead to other paths than its own.
pub trait Guards {
    /// Runs those that cover any of `paths`, which are within the app, and that the request has not
    /// passed yet. Gives the first refusal.
    fn check<'a>(
        &'a self,
        exchange: &'a mut Exchange,
        paths: &'a [&'a str],
    ) -> LocalBoxFuture<'a, Option<Response>>;
}

impl Exchange {
    /// The path below the app's context path.
    pub fn path_in_app(&self) -> &str {
        &self.path.as_str()[self.context_length..]
    }
}

/// The host that a request asks for: in lower case, with no port and no final dot.
pub fn host_name(head: &Parts) -> Option<Cow<'_, str>> {
    let host = head.headers.get(http::header::HOST)?.to_str().ok()?;
    let (name, _) = headers::split_port(host.as_bytes());
    let name = host[..name.len()].trim_end_matches('.');
    let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
    Some(if has_capitals { name.to_ascii_lowercase().into() } else { name.into() })
}

//! A request as the I/O threads see it, whatever the protocol.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use http::request::Parts;

use super::{ConnectionHandle, IncomingBody, headers};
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

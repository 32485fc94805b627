//! A request and its reply as the I/O threads see them, whatever the protocol.

mod allowance;
pub mod compress;
mod connection;
mod gate;
pub mod headers;
mod incoming;
mod response;
mod retirement;

use std::borrow::Cow;
use std::rc::Rc;
use std::time::Duration;

use http::request::Parts;

pub use allowance::{Allowance, most_of};
pub use connection::{ConnectionHandle, Duplex, Protocol, Tunnel};
pub use gate::{Gate, Pass, Tally};
pub use incoming::{BodyProgress, IncomingBody};
pub use response::{Response, ResponseBody, add_slash, error_response, refuse};
pub use retirement::Retirement;

use crate::api::{CleanPath, Peer};

/// A request that has passed the connector's checks. It never leaves its I/O thread.
pub struct Exchange {
    /// Has at most one `Host` header, which is well-formed and agrees with the target.
    pub head: Parts,
    /// The canonical path, from the server's root.
    pub path: CleanPath,
    /// Who sent it.
    pub peer: Peer,
    /// The body, still unread. `None` if there is none.
    pub upload: Option<Box<IncomingBody>>,
    /// The connection that it came on.
    pub link: Rc<dyn ConnectionHandle>,
    /// How long the client may go without reading the reply.
    pub write_timeout: Duration,
}

/// The host that a request asks for: in lower case, with no port and no final dot.
pub fn host_name(head: &Parts) -> Option<Cow<'_, str>> {
    let host = head.headers.get(http::header::HOST)?.to_str().ok()?;
    let (name, _) = headers::split_port(host.as_bytes());
    let name = host[..name.len()].trim_end_matches('.');
    let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
    Some(if has_capitals { name.to_ascii_lowercase().into() } else { name.into() })
}

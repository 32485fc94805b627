//! A request and its reply as the I/O threads see them, whatever the protocol.

mod gate;
mod link;
mod reply;
mod retirement;
mod upload;

use std::rc::Rc;

use http::request::Parts;

pub use gate::{Gate, Pass};
pub use link::{Duplex, Link, Protocol, Tunnel};
pub use reply::{Reply, ReplyBody, refuse, reply_from_error};
pub use retirement::Retirement;
pub use upload::{Upload, UploadProgress};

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
    pub upload: Option<Box<Upload>>,
    /// The connection that it came on.
    pub link: Rc<dyn Link>,
}

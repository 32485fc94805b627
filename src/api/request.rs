//! A request as a handler sees it.

use http::request::Parts;
use http::{HeaderMap, Method, Uri};

use super::{CleanPath, Peer, RequestBody};

/// A request: the `http` crate's head, the canonical path and a blocking body.
pub struct Request {
    head: Parts,
    path: CleanPath,
    /// How much of `path` names the app.
    context_length: usize,
    peer: Peer,
    body: RequestBody,
}

impl Request {
    #[doc(hidden)]
    pub fn from_parts(
        head: Parts,
        path: CleanPath,
        context_length: usize,
        peer: Peer,
        body: RequestBody,
    ) -> Self {
        Self { head, path, context_length, peer, body }
    }

    /// Gives the head back to the container, which needs it to serve a file.
    #[doc(hidden)]
    pub fn into_head(self) -> Parts {
        self.head
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// The target as the client wrote it. Route on [`path`](Self::path) instead.
    pub fn uri(&self) -> &Uri {
        &self.head.uri
    }

    /// All the headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// Where the app is served, such as `/shop`. Empty for `ROOT`.
    pub fn context_path(&self) -> &str {
        &self.path.as_str()[..self.context_length]
    }

    /// The decoded, canonical path within the app.
    pub fn path(&self) -> &str {
        &self.path.as_str()[self.context_length..]
    }

    /// Who sent the request.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The body, to read from.
    pub fn body(&mut self) -> &mut RequestBody {
        &mut self.body
    }

    /// Moves the body out, for a streamed reply to read.
    pub fn take_body(&mut self) -> RequestBody {
        std::mem::take(&mut self.body)
    }
}

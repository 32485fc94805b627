//! The one-method trait that answers a request.

use super::{Body, Request, Result};

/// A reply: the `http` crate's response around a [`Body`].
pub type Response = http::Response<Body>;

/// Answers requests, on an executor thread that it may block.
///
/// An error becomes a reply with that error's status, and a panic becomes a 500. The container
/// owns `Transfer-Encoding` and `Content-Length`, and leaves out the body when answering HEAD.
pub trait Handler: Send + Sync + 'static {
    /// Answers one request.
    fn handle(&self, request: &mut Request) -> Result<Response>;
}

impl<F> Handler for F
where
    F: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
{
    fn handle(&self, request: &mut Request) -> Result<Response> {
        self(request)
    }
}

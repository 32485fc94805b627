//! The trait that answers a request, and a started app as the container holds it.

use super::{MetricsReport, Request, Response, Result};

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

/// An app that has started.
///
/// `handle` turns the app's errors and panics into replies, and has logged them. So has the
/// writer of a streamed reply, whose error then only carries a status.
///
/// Dropping the instance runs the stop hooks. A writer that is still alive delays them until it
/// is dropped too, so whichever goes last must be dropped on a thread that may block.
pub trait Instance: Handler {
    /// Whether a mapping other than the default, a route or a filter matches this path within the
    /// app, or a filter matches a file that might answer it. The path then must not be served from
    /// `public/` without asking `handle`.
    ///
    /// It runs none of the app's own code and never blocks.
    fn has_route(&self, path: &str) -> bool;

    /// Runs the stop hooks now, even if a handler is still running. They never run twice. It
    /// blocks. A library from the first release cannot do this, and runs them when it is dropped.
    fn stop(&self);

    /// Its metrics, and its routes' patterns. It runs none of the app's own code.
    fn metrics(&self) -> MetricsReport;
}

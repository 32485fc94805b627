//! What every kind of app is to the I/O threads.

use futures_util::future::LocalBoxFuture;

use super::{Exchange, Response};
use crate::api::Result;

/// Answers an app's requests.
pub trait Service: Send + Sync {
    /// Answers one request, on its I/O thread, so it must not block. The future is dropped if an
    /// HTTP/2 client leaves. An error becomes the container's plain-text response.
    fn call(&self, exchange: Box<Exchange>) -> LocalBoxFuture<'_, Result<Response>>;

    /// Whether a route or a filter of the app may want `path`, which is within the app. If not,
    /// the path may be served from `public/` without a call. It must not block.
    fn has_route(&self, _path: &str) -> bool {
        true
    }
}

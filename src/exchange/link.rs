//! What a request may ask of its connection.

use futures_util::future::LocalBoxFuture;

/// The connection under a request.
pub trait Link {
    /// Resolves when the client has closed its side, which may be only a half-close.
    fn input_ended(&self) -> LocalBoxFuture<'_, ()>;
}

//! What a request may ask of its connection.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Allowance;

/// The connection under a request.
pub trait ConnectionHandle {
    /// Ready once the client has closed its side, which may be only a half-close. Best effort.
    /// Never ready on HTTP/2, where a client that leaves has its request's future dropped.
    fn poll_input_ended(&self, cx: &mut Context<'_>) -> Poll<()>;

    /// On HTTP/2, this connection's part of an executor that has `threads`. `executor` tells
    /// executors apart.
    fn allowance(&self, executor: usize, threads: usize) -> Option<Arc<Allowance>>;

    /// Has `protocol` take the connection over, if the reply is a 101. It runs in the connection's
    /// own task, so the connection limit, write timeout and shutdown deadline go on applying.
    fn upgrade(&self, protocol: Protocol);
}

/// What speaks on a connection after HTTP.
pub type Protocol = Box<dyn FnOnce(Tunnel) -> LocalBoxFuture<'static, ()>>;

/// A connection that has left HTTP.
pub struct Tunnel {
    /// The socket, or the TLS stream over it.
    pub stream: Box<dyn Duplex>,
    /// What the client sent straight after its request.
    pub early: Bytes,
}

/// A byte stream in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

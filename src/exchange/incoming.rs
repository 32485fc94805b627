//! The body of a request as it arrives.
//!
//! It counts against the size limit, never passes off a broken body as an ended one, and, when it
//! is dropped unread, discards a bounded remainder so that the connection can be used again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::api::{Error, Result};

/// The most that is read and thrown away to keep a connection open, and the time allowed for it.
const DISCARD_BYTES: u64 = 2 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// Stands for a remainder that is unknown or may never come.
const UNKNOWN: u64 = u64::MAX;

/// A request body that can be polled from any thread.
pub struct IncomingBody {
    /// Taken only on drop.
    incoming: Option<Incoming>,
    received: u64,
    limit: u64,
    /// How long the client may go without sending.
    pub stall_timeout: Duration,
    /// Whether the client sends nothing until the first poll makes hyper answer `100 Continue`.
    pub awaits_continue: bool,
    failure: Option<(StatusCode, String)>,
    pub progress: BodyProgress,
    io_thread: Handle,
}

/// How many bytes of an [`IncomingBody`] are left, which the connector reads while an app holds it.
#[derive(Clone)]
pub struct BodyProgress(Arc<AtomicU64>);

impl BodyProgress {
    /// Whether all of the body has been read or discarded.
    pub fn is_finished(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Whether what is left is known and small enough to discard.
    pub fn leaves_connection_usable(&self) -> bool {
        self.0.load(Relaxed) <= DISCARD_BYTES
    }
}

impl IncomingBody {
    /// Wraps hyper's body, on its I/O thread.
    pub fn new(incoming: Incoming, awaits_continue: bool, stall_timeout: Duration) -> Self {
        let remaining = incoming.size_hint().exact().filter(|_| !awaits_continue);
        Self {
            incoming: Some(incoming),
            received: 0,
            limit: u64::MAX,
            stall_timeout,
            awaits_continue,
            failure: None,
            progress: BodyProgress(Arc::new(remaining.unwrap_or(UNKNOWN).into())),
            io_thread: Handle::current(),
        }
    }

    /// How many bytes are still to come, if the client declared a length.
    pub fn remaining(&self) -> Option<u64> {
        self.incoming.as_ref()?.size_hint().exact()
    }

    /// Sets the size limit, and fails at once if the declared length is over it.
    pub fn limit_to(&mut self, limit: u64) -> Result<()> {
        self.limit = limit;
        match self.remaining() {
            Some(declared) if declared > limit => Err(self.too_large()),
            _ => Ok(()),
        }
    }

    /// Polls for the next chunk. After an error, every later poll gives the same error.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        self.awaits_continue = false;
        loop {
            if let Some((status, reason)) = &self.failure {
                return Poll::Ready(Err(Error::new(*status, reason)));
            }
            let Some(incoming) = &mut self.incoming else { return Poll::Ready(Ok(None)) };
            let chunk = match ready!(Pin::new(incoming).poll_frame(cx)) {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(_)) => {
                    let reason = "the request body is malformed or was cut short";
                    return Poll::Ready(Err(self.fail(StatusCode::BAD_REQUEST, reason.into())));
                }
                None => {
                    self.progress.0.store(0, Relaxed);
                    return Poll::Ready(Ok(None));
                }
            };
            self.progress.0.store(self.remaining().unwrap_or(UNKNOWN), Relaxed);
            self.received += chunk.len() as u64;
            if self.received > self.limit {
                return Poll::Ready(Err(self.too_large()));
            }
            if !chunk.is_empty() {
                return Poll::Ready(Ok(Some(chunk)));
            }
        }
    }

    /// Waits for the next chunk, on an I/O thread, for no longer than the stall timeout.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = timeout(self.stall_timeout, poll_fn(|cx| self.poll_chunk(cx))).await;
        chunk.unwrap_or_else(|_| Err(self.stalled()))
    }

    /// Gives up on a client that has stopped sending.
    pub fn stalled(&mut self) -> Error {
        self.fail(StatusCode::REQUEST_TIMEOUT, "the request body stopped arriving".into())
    }

    fn too_large(&mut self) -> Error {
        let reason = format!("the request body is over the limit of {} bytes", self.limit);
        self.fail(StatusCode::PAYLOAD_TOO_LARGE, reason)
    }

    fn fail(&mut self, status: StatusCode, reason: String) -> Error {
        self.progress.0.store(UNKNOWN, Relaxed);
        self.failure = Some((status, reason.clone()));
        Error::new(status, reason)
    }
}

impl Drop for IncomingBody {
    fn drop(&mut self) {
        let remaining = self.progress.0.load(Relaxed);
        if (1..=DISCARD_BYTES).contains(&remaining)
            && let Some(mut incoming) = self.incoming.take()
        {
            let progress = self.progress.clone();
            self.io_thread.spawn(async move {
                let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
                // On a timeout the body is dropped, and hyper closes the connection.
                let _ = timeout(DISCARD_TIME, discard).await;
                progress.0.store(0, Relaxed);
            });
        }
    }
}

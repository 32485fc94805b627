//! Gives a request hyper's `OnUpgrade`, which is what axum's `WebSocketUpgrade` takes.
//!
//! Only a hyper connection can make one. So one is run over a stream that starts with a made-up
//! request, and that drops the reply to it. After that, the stream is the client's.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::workers::lock;
use crate::api::abi::{BodyFrame, BodyReader, ForeignBody, ForeignResponder};
use crate::api::abi::{ForeignWaker, Responder};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: any\r\n\r\n";

/// An upgrade that the service has yet to accept. Dropping it fails the `OnUpgrade`.
pub(super) struct PendingUpgrade {
    connection: BoxFuture<'static, hyper::Result<()>>,
    accept: oneshot::Sender<()>,
    output: oneshot::Sender<ForeignResponder>,
}

impl PendingUpgrade {
    pub async fn new(input: ForeignBody) -> (Self, Option<OnUpgrade>) {
        let ((accept, accepted), (output, awaited)) = (oneshot::channel(), oneshot::channel());
        let (slot, accepted) = (Arc::new(Mutex::new(None)), accepted.shared());
        let filled = slot.clone();
        let service = service_fn(move |request| {
            *lock(&filled) = Some(hyper::upgrade::on(request));
            accepted.clone().map(|accepted| {
                let mut response = Response::new(Body::empty());
                *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
                accepted.map(|()| response)
            })
        });
        let stream = Tunnel { unread: Bytes::from_static(REQUEST), input, awaited, output: None };
        let mut builder = Builder::new();
        let connection = builder.half_close(true).serve_connection(TokioIo::new(stream), service);
        let mut connection = connection.with_upgrades().boxed();
        // It reads the request, calls the service, and waits.
        let _ = poll_fn(|cx| Poll::Ready(connection.poll_unpin(cx))).await;
        let on_upgrade = lock(&slot).take();
        (Self { connection, accept, output }, on_upgrade)
    }

    /// Resolves the `OnUpgrade`, once `responder` has had the 101.
    pub async fn accept(self, responder: ForeignResponder) {
        if self.output.send(responder).is_ok() && self.accept.send(()).is_ok() {
            let _ = self.connection.await;
        }
    }
}

struct Tunnel {
    unread: Bytes,
    input: ForeignBody,
    awaited: oneshot::Receiver<ForeignResponder>,
    /// Set by hyper's one write, which is the reply to the made-up request.
    output: Option<ForeignResponder>,
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            match self.input.read(cx).map_err(|error| error.into_io(ErrorKind::ConnectionReset))? {
                BodyFrame::Pending => return Poll::Pending,
                BodyFrame::Data(bytes) => self.unread = bytes,
                BodyFrame::Trailers(_) | BodyFrame::End => {}
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        const LONGEST_WRITE: usize = 64 << 10;
        let Some(output) = &mut self.output else {
            self.output = Some(self.awaited.try_recv().or(Err(ErrorKind::NotConnected))?);
            return Poll::Ready(Ok(bytes.len()));
        };
        let progress = ready!(tokio::task::coop::poll_proceed(cx));
        if !ready!(output.poll_ready(ForeignWaker::new(cx.waker()))) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        progress.made_progress();
        let bytes = &bytes[..bytes.len().min(LONGEST_WRITE)];
        output.send(BodyFrame::Data(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(output) = &mut self.output {
            output.send(BodyFrame::End);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Tunnel {
    /// As with a socket, what was written is still delivered.
    fn drop(&mut self) {
        if let Some(output) = &mut self.output {
            output.send(BodyFrame::End);
        }
    }
}

//! Relays the body of an upstream's reply, reading only as fast as the client takes it.
//!
//! A body that breaks off is an error, so the client never takes it for a whole one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body::{Body, Frame, SizeHint};
use http_body_util::StreamBody;

use super::error::UpstreamError;
use super::framing::Framing;
use super::reply_head::ReplyHead;
use super::request::UpstreamRequest;
use crate::exchange::ResponseBody;
use crate::exchange::headers::{is_event_stream, media_type};

/// The body that follows `head`.
pub(super) fn relay(
    mut request: UpstreamRequest,
    head: &ReplyHead,
    headers: &HeaderMap,
) -> ResponseBody {
    let input = &mut request.connection.input;
    let body = match head.framing {
        None if headers.contains_key(CONTENT_LENGTH) => ResponseBody::default(),
        // An empty body of known size would be described as having a length of 0.
        None => ResponseBody::stream(StreamBody::new(futures_util::stream::empty())),
        Some(Framing::Length(length)) if length <= input.len() as u64 => {
            ResponseBody::Full(input.split_to(length as usize))
        }
        Some(framing) => {
            let mut draining: Option<BoxFuture<()>> = None;
            if !matches!(framing, Framing::Length(_))
                && headers.get(CONTENT_TYPE).map(media_type).is_some_and(is_event_stream)
            {
                request.timeout = request.permit.group.limits.stream_timeout;
                let in_flight = request.permit.in_flight.clone();
                draining = Some(Box::pin(async move { in_flight.draining().await }));
            }
            let (request, keeps_alive) = (Some(request), head.keeps_alive);
            return ResponseBody::stream(UpstreamBody { request, framing, keeps_alive, draining });
        }
    };
    if head.keeps_alive {
        request.release();
    }
    body
}

struct UpstreamBody {
    /// `None` once the body has ended.
    request: Option<UpstreamRequest>,
    framing: Framing,
    keeps_alive: bool,
    /// Ends an event stream. Its client drops any half-sent event, and reconnects.
    draining: Option<BoxFuture<'static, ()>>,
}

impl UpstreamBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, UpstreamError>> {
        while let Some(request) = &mut self.request {
            if self.draining.as_mut().is_some_and(|draining| draining.as_mut().poll(cx).is_ready())
            {
                break;
            }
            let chunk = self.framing.next_chunk(&mut request.connection.input)?;
            if self.framing.is_finished() {
                // Released now, because a body of known length is not polled after its last byte.
                if let Some(request) = self.request.take()
                    && self.keeps_alive
                {
                    request.release();
                }
                return Poll::Ready(Ok(chunk));
            }
            if chunk.is_some() {
                request.reset_timeout();
                return Poll::Ready(Ok(chunk));
            }
            // An upstream that is faster than the client is never waited for, and so never times out.
            if request.permit.in_flight.is_expired() {
                return Poll::Ready(Err(UpstreamError::DrainTimeout));
            }
            if !ready!(request.poll_receive(cx))? {
                if self.framing != Framing::UntilClose {
                    return Poll::Ready(Err(UpstreamError::Closed));
                }
                break;
            }
        }
        self.request = None;
        Poll::Ready(Ok(None))
    }

    fn log(&self, error: UpstreamError) -> io::Error {
        if let Some(UpstreamRequest { permit, .. }) = &self.request
            && !matches!(error, UpstreamError::Client(_))
        {
            let upstream = permit.upstream();
            tracing::warn!(app = permit.group.app, "a reply was cut short: {upstream} {error}");
        }
        error.into_error().into_io(io::ErrorKind::Other)
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = ready!(self.poll_chunk(cx)).map_err(|error| self.log(error))?;
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.request.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

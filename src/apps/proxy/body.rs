//! Relays the body of an upstream's reply, reading only as fast as the client takes it.
//!
//! A body that breaks off is an error, so the client never takes it for a whole one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body::{Body, Frame, SizeHint};
use http_body_util::StreamBody;

use super::call::Call;
use super::failure::Failure;
use super::framing::Framing;
use super::reply_head::ReplyHead;
use super::{Seat, pool};
use crate::exchange::ResponseBody;

/// The body that follows `head` on `call`, which is to the server at index `server`.
pub(super) fn relay(
    mut call: Call,
    head: ReplyHead,
    headers: &HeaderMap,
    seat: Seat,
    server: usize,
) -> ResponseBody {
    let home = Home { seat, server, keeps_alive: head.keeps_alive };
    let body = match head.framing {
        None if headers.contains_key(CONTENT_LENGTH) => ResponseBody::default(),
        // An empty body of known size would be described as having a length of 0.
        None => ResponseBody::stream(StreamBody::new(futures_util::stream::empty())),
        Some(Framing::Length(length)) if length <= call.input().len() as u64 => {
            ResponseBody::Full(call.input().split_to(length as usize))
        }
        Some(framing) => {
            let mut retired: Option<BoxFuture<()>> = None;
            if !matches!(framing, Framing::Length(_)) && is_event_stream(headers) {
                call.set_patience(home.seat.0.limits.stream_timeout);
                let in_flight = home.seat.1.clone();
                retired = Some(Box::pin(async move { in_flight.draining().await }));
            }
            let io_thread = thread::current().id();
            return ResponseBody::stream(Relay {
                call: Some(call),
                framing,
                home,
                io_thread,
                retired,
            });
        }
    };
    home.take_back(call);
    body
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind =
        headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().split(|&b| b == b';').next());
    kind.is_some_and(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
}

/// Where a connection goes after its reply.
struct Home {
    seat: Seat,
    server: usize,
    keeps_alive: bool,
}

impl Home {
    fn take_back(&self, call: Call) {
        if let Some(connection) = call.into_idle().filter(|_| self.keeps_alive) {
            pool::keep(&self.seat.0, self.server, connection);
        }
    }
}

struct Relay {
    /// `None` once the body has ended.
    call: Option<Call>,
    framing: Framing,
    home: Home,
    io_thread: ThreadId,
    /// Ends an event stream. Its client drops any half-sent event, and reconnects.
    retired: Option<BoxFuture<'static, ()>>,
}

impl Relay {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        while let Some(call) = &mut self.call {
            if self.retired.as_mut().is_some_and(|retired| retired.as_mut().poll(cx).is_ready()) {
                break;
            }
            let piece = self.framing.next_chunk(call.input())?;
            if self.framing.is_finished() {
                // Now, because a body of known length is not polled after its last byte.
                if let Some(call) = self.call.take()
                    && thread::current().id() == self.io_thread
                {
                    self.home.take_back(call);
                }
                return Poll::Ready(Ok(piece));
            }
            if piece.is_some() {
                call.note_progress();
                return Poll::Ready(Ok(piece));
            }
            match ready!(call.poll_more(cx))? {
                true => {}
                false if self.framing == Framing::UntilClose => break,
                false => return Poll::Ready(Err(Failure::Closed)),
            }
        }
        self.call = None;
        Poll::Ready(Ok(None))
    }

    fn report(&self, failure: Failure) -> io::Error {
        let upstreams = &self.home.seat.0;
        if !matches!(failure, Failure::Client(_)) {
            let server = upstreams.servers.get(self.home.server);
            tracing::warn!(app = upstreams.app, "a reply was cut short: {server} {failure}");
        }
        failure.into_error().into_io(io::ErrorKind::Other)
    }
}

impl Body for Relay {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = ready!(self.poll_chunk(cx)).map_err(|failure| self.report(failure));
        Poll::Ready(piece.map(|piece| piece.map(Frame::data)).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.call.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}

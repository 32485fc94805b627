//! Takes an async app's response, on the app's own thread, where it is also compressed.

use std::io;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};

use super::call::{Call, Output};
use super::queue::{SharedQueue, Slot};
use crate::api::Error;
use crate::api::abi::{BodyFrame, ForeignWaker, Responder};
use crate::api::encoded_head::{decode_trailers, fields, keep, read_header, tag};
use crate::api::service::describe;
use crate::apps::pipe::Pipe;
use crate::exchange::budget::FinishedReply;
use crate::exchange::compress::Encoder;
use crate::exchange::headers::{declared_length, is_event_stream, media_type};
use crate::exchange::{Response, ResponseBody};

pub(super) struct CallResponder {
    call: Arc<Call>,
    queue: Arc<SharedQueue>,
    slot: Slot,
    stage: Stage,
}

enum Stage {
    Head,
    Body(Box<BodyWriter>),
    Ended,
}

impl CallResponder {
    pub fn new(call: Arc<Call>, queue: Arc<SharedQueue>, slot: Slot) -> Self {
        Self { call, queue, slot, stage: Stage::Head }
    }

    /// Frees what the request still holds. It comes before the client is told, so that a client
    /// that has its response always finds room again.
    fn end(&mut self) {
        let is_in_flight = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Head => true,
            Stage::Body(_) => false,
            Stage::Ended => return,
        };
        self.queue.update(|queue| {
            if is_in_flight {
                queue.release(self.slot);
            }
            queue.remove(self.slot);
        });
    }

    fn send_whole(&mut self, mut head: Parts, body: Bytes) {
        let body = self.call.context.compression.apply_whole(self.call.encoding, &mut head, body);
        let finished = FinishedReply::new(body.len());
        let is_large = finished.is_some();
        self.end();
        let response = Response::from_parts(head, ResponseBody::Full(body));
        let output = Output::Whole { response, _counted: finished };
        self.call.publish(self.call.state.lock(), output);
        if is_large {
            FinishedReply::await_room();
        }
    }

    fn begin_stream(&mut self, mut head: Parts, length: Option<u64>) {
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let remaining = length.or_else(|| declared_length(&head.headers)).filter(|_| !is_upgrade);
        let Call { context, encoding, .. } = &*self.call;
        let encoder = context.compression.begin_stream(*encoding, &mut head, remaining);
        let (pipe, length) = (Arc::<Pipe>::default(), remaining.filter(|_| encoder.is_none()));
        let writer = BodyWriter { pipe: pipe.clone(), encoder, remaining, needs_flush: false };
        self.stage = Stage::Body(Box::new(writer));
        self.queue.update(|queue| queue.release(self.slot));
        let mut state = self.call.state.lock();
        (state.stream, state.app_waker) = (Some(pipe.clone()), None);
        state.is_event_stream = length.is_none()
            && head.headers.get(CONTENT_TYPE).map(media_type).is_some_and(is_event_stream);
        self.call.publish(state, Output::Streamed(Box::new((head, pipe, length))));
    }
}

impl Responder for CallResponder {
    fn respond(&mut self, encoded: &[u8], body: Option<Bytes>) {
        if !matches!(self.stage, Stage::Head) {
            return;
        }
        let mut state = self.call.state.lock();
        let (headers, failure) = (std::mem::take(&mut state.headers), state.body_failure.take());
        drop(state);
        let (head, copied, length) = decode_head(&keep(encoded), headers);
        match (failure, body.or(copied)) {
            (Some((status, reason)), _) if head.status.as_u16() >= 400 => {
                self.end();
                self.call.fail(Error::new(status, reason));
            }
            // axum empties a reply to HEAD, and declares the length only if it knows it.
            (_, Some(body))
                if body.is_empty()
                    && !head.headers.contains_key(CONTENT_LENGTH)
                    && fields(&self.call.head).any(|field| field == (tag::METHOD, b"HEAD")) =>
            {
                self.begin_stream(head, None);
                self.send(BodyFrame::End);
            }
            (_, Some(body)) => self.send_whole(head, body),
            (_, None) => self.begin_stream(head, length),
        }
    }

    fn poll_ready(&mut self, waker: ForeignWaker) -> Poll<bool> {
        match &self.stage {
            Stage::Head => {
                let mut state = self.call.state.lock();
                state.app_waker = Some(waker);
                Poll::Ready(!state.is_closed)
            }
            Stage::Body(writer) => writer.pipe.poll_ready(waker),
            Stage::Ended => Poll::Ready(false),
        }
    }

    fn send(&mut self, frame: BodyFrame) {
        let Stage::Body(writer) = &mut self.stage else { return };
        let is_last = matches!(frame, BodyFrame::Trailers(_) | BodyFrame::End);
        let sent = writer.send(frame);
        if let Err(error) = &sent {
            let request = describe(&self.call.head);
            tracing::error!("{request}: the reply failed: {error}");
            writer.pipe.cut();
        }
        if is_last || sent.is_err() {
            self.end();
        }
    }
}

impl Drop for CallResponder {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Ended) {
            self.end();
            self.call.fail(Error::from_status(StatusCode::INTERNAL_SERVER_ERROR));
        }
    }
}

/// Also gives the body if it is in the head, and else its length if that is.
fn decode_head(encoded: &Bytes, headers: HeaderMap) -> (Parts, Option<Bytes>, Option<u64>) {
    let (mut head, ()) = http::Response::new(()).into_parts();
    let (mut name, mut body, mut length) = (&[][..], None, None);
    head.headers = headers;
    for (tag, value) in fields(encoded) {
        match (tag, value) {
            (tag::STATUS, &[low, high]) => {
                let status = StatusCode::from_u16(u16::from_le_bytes([low, high]));
                head.status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            }
            (tag::NAME, _) => name = value,
            (tag::VALUE, _) => read_header(&mut head.headers, encoded, name, value),
            (tag::BODY, _) => body = Some(encoded.slice_ref(value)),
            (tag::LENGTH, _) => length = value.try_into().ok().map(u64::from_le_bytes),
            _ => {}
        }
    }
    (head, body, length)
}

struct BodyWriter {
    pipe: Arc<Pipe>,
    encoder: Option<Encoder>,
    /// Of the length that the app declared.
    remaining: Option<u64>,
    needs_flush: bool,
}

impl BodyWriter {
    fn send(&mut self, frame: BodyFrame) -> io::Result<()> {
        let trailers = match frame {
            BodyFrame::Data(chunk) => return self.write(chunk),
            BodyFrame::Pending => return self.flush(),
            BodyFrame::Trailers(encoded) => Some(decode_trailers(&encoded)),
            BodyFrame::End => None,
        };
        if let Some(missing @ 1..) = self.remaining {
            return Err(io::Error::other(format!("it is {missing} bytes short of its length")));
        }
        let last = self.encoder.take().map(Encoder::finish).transpose()?;
        self.pipe.finish(last.unwrap_or_default().into(), trailers);
        Ok(())
    }

    fn write(&mut self, chunk: Bytes) -> io::Result<()> {
        if let Some(remaining) = &mut self.remaining {
            let left = remaining.checked_sub(chunk.len() as u64);
            *remaining = left.ok_or_else(|| io::Error::other("it is longer than its length"))?;
        }
        let Some(encoder) = &mut self.encoder else {
            self.pipe.push(chunk);
            return Ok(());
        };
        self.needs_flush = true;
        encoder.write(&chunk)?;
        self.pipe.push(std::mem::take(encoder.output()).into());
        Ok(())
    }

    /// The client must not wait for what the app has already sent.
    fn flush(&mut self) -> io::Result<()> {
        if let Some(encoder) =
            self.encoder.as_mut().filter(|_| std::mem::take(&mut self.needs_flush))
        {
            encoder.flush()?;
            self.pipe.push(std::mem::take(encoder.output()).into());
        }
        Ok(())
    }
}

//! Runs the app code that writes a streamed body.
//!
//! Nothing is sent until the first flush or a full buffer. So a short body still goes back whole,
//! with its length, and an early failure still gets its own status.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::response::Parts;

use super::clearance::Crowd;
use super::pipe::{PipeWriter, pipe};
use crate::api::{BodyWriter, Error};
use crate::exchange::headers::declared_length;
use crate::exchange::{Response, ResponseBody, error_response};

const BUFFER: usize = 64 << 10;

/// What remains to be done once the thread's slot is free.
pub(super) enum Rest {
    /// Nothing has been sent: this is the whole reply.
    Whole(Response),
    /// These bytes end the body. Dropping it instead cuts the reply.
    Tail(PipeWriter, Bytes),
    /// The reply has been cut.
    Nothing,
}

pub(super) struct Streamer<'a> {
    /// Until the reply is committed.
    head: Option<Parts>,
    commit: &'a dyn Fn(Response),
    pipe: Option<PipeWriter>,
    buffer: BytesMut,
    /// Pieces on their way out, oldest first. Reusing them spares the allocator its page faults.
    sent: VecDeque<Bytes>,
    declared: Option<u64>,
    written: u64,
    crowd: Crowd,
    write_timeout: Duration,
    is_client_gone: bool,
}

/// The reply to HEAD, for which the body is never written.
pub(super) fn without_body(head: Parts) -> Response {
    let (_, body) = pipe(declared_length(&head.headers));
    Response::from_parts(head, ResponseBody::stream(body))
}

impl<'a> Streamer<'a> {
    /// `commit` is given the reply when its head has to go ahead of the rest.
    pub fn new(
        head: Parts,
        crowd: Crowd,
        write_timeout: Duration,
        commit: &'a dyn Fn(Response),
    ) -> Self {
        Self {
            declared: declared_length(&head.headers),
            head: Some(head),
            commit,
            pipe: None,
            buffer: BytesMut::new(),
            sent: VecDeque::new(),
            written: 0,
            crowd,
            write_timeout,
            is_client_gone: false,
        }
    }

    /// Runs `producer`. A failure that is the app's fault is given to `report`.
    pub fn run(mut self, producer: BodyWriter, report: impl FnOnce(&Error)) -> Rest {
        let result = producer(&mut self).and_then(|()| match self.declared {
            Some(declared) if declared != self.written => Err(Error::internal(format!(
                "it declared a Content-Length of {declared} and wrote {} bytes",
                self.written
            ))),
            _ => Ok(()),
        });
        if let Err(error) = &result
            && error.cause().is_some()
            && !self.is_client_gone
        {
            report(error);
        }
        match (result, self.head, self.pipe) {
            (Ok(()), Some(head), _) => {
                Rest::Whole(Response::from_parts(head, ResponseBody::Full(self.buffer.into())))
            }
            (Err(error), Some(_), _) => Rest::Whole(error_response(&error)),
            (Ok(()), _, Some(pipe)) => Rest::Tail(pipe, self.buffer.into()),
            _ => Rest::Nothing,
        }
    }

    fn take_buffer(&mut self) -> Bytes {
        let written_out = self.sent.pop_front_if(|piece| piece.is_unique());
        let mut next = written_out.map(BytesMut::from).unwrap_or_default();
        next.clear();
        let piece = std::mem::replace(&mut self.buffer, next).freeze();
        if piece.len() == BUFFER {
            self.sent.push_back(piece.clone());
        }
        piece
    }

    fn send(&mut self) -> io::Result<()> {
        // The bytes that complete a declared length wait for the producer to succeed.
        if self.declared == Some(self.written) {
            return Ok(());
        }
        let piece = self.take_buffer();
        if let Some(head) = self.head.take() {
            let (writer, body) = pipe(self.declared);
            writer.send(piece, &self.crowd, self.write_timeout)?;
            self.pipe = Some(writer);
            (self.commit)(Response::from_parts(head, ResponseBody::stream(body)));
            return Ok(());
        }
        let pipe = self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.send(piece, &self.crowd, self.write_timeout).inspect_err(|_| {
            // A producer that ignores this error must not be able to end the reply cleanly.
            self.pipe = None;
            self.is_client_gone = true;
        })
    }
}

impl Write for Streamer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(declared) = self.declared
            && self.written + bytes.len() as u64 > declared
        {
            // Counted, so that the reply fails even if the producer carries on.
            self.written += bytes.len() as u64;
            let problem = format!("it wrote more than its Content-Length of {declared}");
            return Err(io::Error::other(problem));
        }
        if self.buffer.len() >= BUFFER {
            self.send()?;
        }
        let bytes = &bytes[..bytes.len().min(BUFFER - self.buffer.len().min(BUFFER))];
        if !self.buffer.is_empty() && self.buffer.len() + bytes.len() > BUFFER / 16 {
            self.buffer.reserve(BUFFER - self.buffer.len());
        }
        self.buffer.extend_from_slice(bytes);
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.declared.is_some_and(|declared| self.written > declared) {
            return Ok(());
        }
        self.send()
    }
}

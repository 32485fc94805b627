//! Runs the app code that writes a streamed body.
//!
//! Nothing is sent until the first flush or a full buffer. So a short body still goes back whole,
//! with its length, and an early failure still gets its own status.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::response::Parts;

use crate::api::{BodyWriter, Error};
use crate::apps::pipe::{Pipe, Wait};
use crate::exchange::headers::declared_length;
use crate::exchange::{Response, ResponseBody, error_response};

const BUFFER: usize = 64 << 10;

/// What remains to be done once the thread's slot is free.
pub(super) enum Written {
    /// Nothing has been sent: this is the whole response.
    Whole(Response),
    /// `tail` ends the body. Without one, the response is to be cut.
    Streamed { tail: Option<Bytes> },
}

pub(super) struct ResponseWriter<'a> {
    /// Until the response is committed.
    head: Option<Parts>,
    commit: &'a dyn Fn(Response, Arc<Pipe>),
    /// From the commit until a write fails.
    pipe: Option<Arc<Pipe>>,
    buffer: BytesMut,
    /// Chunks on their way out, oldest first. Reusing them spares the allocator its page faults.
    sent: VecDeque<Bytes>,
    declared: Option<u64>,
    written: u64,
    wait: Wait<'a>,
}

/// The response to HEAD, for which the body is never written.
pub(super) fn without_body(head: Parts) -> Response {
    let body = Arc::<Pipe>::default().body(declared_length(&head.headers));
    Response::from_parts(head, ResponseBody::stream(body))
}

impl<'a> ResponseWriter<'a> {
    /// `commit` is given the response when its head has to go ahead of the rest.
    pub fn new(head: Parts, wait: Wait<'a>, commit: &'a dyn Fn(Response, Arc<Pipe>)) -> Self {
        Self {
            declared: declared_length(&head.headers),
            head: Some(head),
            commit,
            pipe: None,
            buffer: BytesMut::new(),
            sent: VecDeque::new(),
            written: 0,
            wait,
        }
    }

    /// Runs `writer`. A failure that is the app's fault is given to `log`.
    pub fn run(mut self, writer: BodyWriter, log: impl FnOnce(&Error)) -> Written {
        let result = writer(&mut self).and_then(|()| match self.declared {
            Some(declared) if declared != self.written => Err(Error::internal(format!(
                "it declared a Content-Length of {declared} and wrote {} bytes",
                self.written
            ))),
            _ => Ok(()),
        });
        let is_client_gone = self.head.is_none() && self.pipe.is_none();
        if let Err(error) = &result
            && error.cause().is_some()
            && !is_client_gone
        {
            log(error);
        }
        match (result, self.head, self.pipe) {
            (Ok(()), Some(head), _) => {
                Written::Whole(Response::from_parts(head, ResponseBody::Full(self.buffer.into())))
            }
            (Err(error), Some(_), _) => Written::Whole(error_response(&error)),
            (Ok(()), _, Some(_)) => Written::Streamed { tail: Some(self.buffer.into()) },
            _ => Written::Streamed { tail: None },
        }
    }

    fn take_buffer(&mut self) -> Bytes {
        let written_out = self.sent.pop_front_if(|chunk| chunk.is_unique());
        let mut next = written_out.map(BytesMut::from).unwrap_or_default();
        next.clear();
        let chunk = std::mem::replace(&mut self.buffer, next).freeze();
        if chunk.len() == BUFFER {
            self.sent.push_back(chunk.clone());
        }
        chunk
    }

    fn send(&mut self) -> io::Result<()> {
        // The bytes that complete a declared length wait for the writer to succeed.
        if self.declared == Some(self.written) {
            return Ok(());
        }
        let mut chunk = self.take_buffer();
        if let Some(head) = self.head.take() {
            let pipe = self.pipe.insert(Arc::default());
            pipe.send(std::mem::take(&mut chunk), self.wait)?;
            let body = ResponseBody::stream(pipe.clone().body(self.declared));
            (self.commit)(Response::from_parts(head, body), pipe.clone());
        }
        // After the commit this sends nothing, but fails if the client had gone before it.
        let pipe = self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        pipe.send(chunk, self.wait).inspect_err(|_| {
            // A writer that ignores this error must not be able to end the response cleanly.
            if let Some(pipe) = self.pipe.take() {
                pipe.cut();
            }
        })
    }
}

impl Write for ResponseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(declared) = self.declared
            && self.written + bytes.len() as u64 > declared
        {
            // Counted, so that the response fails even if the writer carries on.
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

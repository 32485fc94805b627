//! One request on one connection: sends the request for as long as the reply is being waited for.
//!
//! So an upstream may answer before it has read the body, or as it reads. One piece of the body is
//! held at a time, and a body that fails is never ended as though it were whole.

use std::io::ErrorKind::ConnectionReset;
use std::io::Write;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::connection::Connection;
use super::failure::Failure;
use crate::exchange::IncomingBody;

pub(super) struct Call {
    connection: Box<Connection>,
    /// The part of the request's body that is still with the client.
    upload: Option<Box<IncomingBody>>,
    is_chunked: bool,
    /// Whether the start of the body may yet go out in the same write as the head.
    is_head_waiting: bool,
    /// Whether the upstream stopped taking the request.
    is_cut_short: bool,
    is_reset: bool,
    has_heard: bool,
    patience: Duration,
    waiting_since: Option<Instant>,
}

impl Call {
    /// The request's head is already in the connection's output.
    pub fn new(
        connection: Box<Connection>,
        upload: Option<Box<IncomingBody>>,
        patience: Duration,
    ) -> Self {
        Self {
            connection,
            is_chunked: upload.as_ref().is_some_and(|upload| upload.remaining().is_none()),
            upload,
            is_head_waiting: true,
            is_cut_short: false,
            is_reset: false,
            has_heard: false,
            patience,
            waiting_since: None,
        }
    }

    /// What has been received and not yet used.
    pub fn input(&mut self) -> &mut Bytes {
        &mut self.connection.input
    }

    pub fn authority(&self) -> &str {
        &self.connection.authority
    }

    /// Whether the upstream has sent so much as a byte.
    pub fn has_heard(&self) -> bool {
        self.has_heard
    }

    /// On a Unix socket, whether the upstream went without reading the whole request. Linux resets
    /// such a connection, and merely ends one on which all was read.
    pub fn is_unread(&self) -> bool {
        self.is_cut_short || self.is_reset
    }

    /// Changes how long the upstream may be silent.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// Starts the timeout afresh at the next wait.
    pub fn note_progress(&mut self) {
        self.waiting_since = None;
    }

    /// Waits for more input. Gives false when the upstream has closed in an orderly way.
    pub fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Failure>> {
        if let Poll::Ready(Err(failure)) = self.poll_send(cx) {
            return Poll::Ready(Err(failure));
        }
        if let Poll::Ready(received) = self.connection.poll_receive(cx) {
            self.is_reset = matches!(&received, Err(error) if error.kind() == ConnectionReset);
            let is_open = received.map_err(|_| Failure::Closed)? > 0;
            self.has_heard |= is_open;
            return Poll::Ready(Ok(is_open));
        }
        let awaited = self.upload.as_mut().filter(|_| self.connection.output.is_empty());
        let patience = awaited.as_ref().map_or(self.patience, |upload| upload.stall_timeout());
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        ready!(self.connection.poll_deadline(cx, since + patience));
        Poll::Ready(
            Err(awaited.map_or(Failure::Silent, |upload| Failure::Client(upload.stalled()))),
        )
    }

    /// The connection, if all of the request was sent and nothing has come beyond the reply.
    pub fn into_idle(self) -> Option<Box<Connection>> {
        let Connection { input, output, .. } = &*self.connection;
        let is_even = self.upload.is_none() && output.is_empty() && input.is_empty();
        (is_even && !self.is_cut_short).then_some(self.connection)
    }

    pub fn into_connection(self) -> Box<Connection> {
        self.connection
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if std::mem::take(&mut self.is_head_waiting) {
            let _ = self.poll_upload(cx)?;
        }
        while !self.is_cut_short {
            if !self.connection.output.is_empty() {
                // An upstream that stops reading may have answered, so this is not yet a failure.
                self.is_cut_short = ready!(self.connection.poll_send(cx)).is_err();
            } else if self.upload.is_some() {
                ready!(self.poll_upload(cx))?;
            } else {
                return Poll::Ready(Ok(()));
            }
            self.note_progress();
        }
        self.upload = None;
        Poll::Ready(Ok(()))
    }

    /// Moves the body's next piece to the output.
    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let Some(upload) = &mut self.upload else { return Poll::Ready(Ok(())) };
        let piece = ready!(upload.poll_chunk(cx)).map_err(Failure::Client)?.unwrap_or_default();
        if piece.is_empty() || (!self.is_chunked && upload.remaining() == Some(0)) {
            self.upload = None;
        }
        let output = &mut self.connection.output;
        if self.is_chunked {
            // The empty piece at the end makes the last chunk.
            let _ = write!(output, "{:x}\r\n", piece.len());
            output.extend_from_slice(&piece);
            output.extend_from_slice(b"\r\n");
        } else {
            output.extend_from_slice(&piece);
        }
        Poll::Ready(Ok(()))
    }
}

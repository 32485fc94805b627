//! A connection's socket, shared between the protocol that uses it and the watchdog.
//!
//! Small writes are held, and a flush does nothing. The watchdog sends what is held once the
//! protocol has nothing more to do, so a head and its body, or a run of pipelined replies, cost one
//! system call. No more than [`HOLD_LIMIT`] is held, so back-pressure is kept.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Stream;

const HOLD_LIMIT: usize = 32 << 10;

thread_local! {
    /// The buffer goes from one connection to the next, so it stays warm and idle ones hold none.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A handle to the socket.
#[derive(Clone)]
pub(super) struct Socket(Rc<Shared>);

struct Shared {
    stream: RefCell<Stream>,
    /// Read ahead of the protocol that it belongs to.
    unread: RefCell<Bytes>,
    held: RefCell<Vec<u8>>,
    has_input: Cell<bool>,
    has_progressed: Cell<bool>,
    is_stalled: Cell<bool>,
}

impl Socket {
    /// `socket` is non-blocking.
    pub fn new(socket: socket2::Socket) -> Self {
        Self(Rc::new(Shared {
            stream: Stream::new(socket).into(),
            unread: RefCell::default(),
            held: RefCell::default(),
            has_input: false.into(),
            has_progressed: false.into(),
            is_stalled: false.into(),
        }))
    }

    /// Makes `bytes` the next to be read.
    pub fn unread(&self, bytes: Bytes) {
        self.0.unread.replace_with(|later| [&bytes[..], later].concat().into());
    }

    /// Whether anything has been read since [`forget_input`](Self::forget_input).
    pub fn has_input(&self) -> bool {
        self.0.has_input.get()
    }

    pub fn forget_input(&self) {
        self.0.has_input.set(false);
    }

    /// Whether a write went through, or first had to wait, since the last call.
    pub fn take_progress(&self) -> bool {
        self.0.has_progressed.take()
    }

    /// Whether the last write is still waiting for the client to read.
    pub fn is_stalled(&self) -> bool {
        self.0.is_stalled.get()
    }

    pub fn is_holding(&self) -> bool {
        !self.0.held.borrow().is_empty()
    }

    /// Sends all that is held.
    pub fn poll_release(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut held = self.0.held.borrow_mut();
        while !held.is_empty() {
            let sent = ready!(self.watch_write(cx, &[IoSlice::new(&held)]))?;
            held.drain(..sent);
            if held.is_empty() {
                SPARE.set(std::mem::take(&mut held));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// See [`Stream::poll_input_ended`].
    pub fn poll_input_ended(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.stream.borrow_mut().poll_input_ended(cx)
    }

    /// See [`Stream::retry_write`].
    pub fn retry_write(&self) {
        self.0.stream.borrow_mut().retry_write();
    }

    /// See [`Stream::reset_on_close`].
    pub fn reset_on_close(&self) {
        self.0.stream.borrow().reset_on_close();
    }

    fn watch_write(&self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let written = self.0.stream.borrow_mut().poll_write(cx, pieces);
        let was_stalled = self.0.is_stalled.replace(written.is_pending());
        if written.is_ready() || !was_stalled {
            self.0.has_progressed.set(true);
        }
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut unread = self.0.unread.borrow_mut();
        if unread.is_empty() {
            ready!(self.0.stream.borrow_mut().poll_read(cx, buffer))?;
        } else {
            let amount = unread.len().min(buffer.remaining());
            buffer.put_slice(&unread[..amount]);
            unread.advance(amount);
        }
        self.0.has_input.set(true);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        if self.0.held.borrow().len() + length > HOLD_LIMIT {
            ready!(self.poll_release(cx))?;
        }
        if length > HOLD_LIMIT {
            return self.watch_write(cx, pieces);
        }
        let mut held = self.0.held.borrow_mut();
        if held.capacity() == 0 {
            *held = SPARE.take();
        }
        pieces.iter().for_each(|piece| held.extend_from_slice(piece));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_holding() && !self.is_stalled() {
            self.0.stream.borrow_mut().expect_shutdown();
        }
        ready!(self.poll_release(cx))?;
        Poll::Ready(self.0.stream.borrow().shutdown())
    }
}

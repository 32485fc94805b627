//! A connection's socket, shared between its protocol and its timeouts.
//!
//! Small writes are buffered, and a flush does nothing. `with_timeouts` sends the buffer once the
//! protocol has nothing more to do, so a head and its body, or a run of pipelined replies, cost one
//! system call. The buffer has a limit, so back-pressure is kept.

use std::cell::{Cell, RefCell, RefMut};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::Stream;

const MAX_BUFFERED: usize = 32 << 10;

thread_local! {
    /// The buffer goes from one connection to the next, so it stays in cache and idle ones have none.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A handle to the socket.
#[derive(Clone)]
pub(super) struct Socket(Rc<SocketState>);

struct SocketState {
    stream: RefCell<Stream>,
    /// Read ahead of the protocol that it belongs to.
    unread: RefCell<Bytes>,
    output: RefCell<Vec<u8>>,
    has_input: Cell<bool>,
    has_progressed: Cell<bool>,
    is_stalled: Cell<bool>,
}

impl Socket {
    /// `socket` is non-blocking.
    pub fn new(socket: socket2::Socket) -> Self {
        Self(Rc::new(SocketState {
            stream: Stream::new(socket).into(),
            unread: RefCell::default(),
            output: RefCell::default(),
            has_input: false.into(),
            has_progressed: false.into(),
            is_stalled: false.into(),
        }))
    }

    pub fn stream(&self) -> RefMut<'_, Stream> {
        self.0.stream.borrow_mut()
    }

    /// Makes `bytes` the next to be read.
    pub fn unread(&self, bytes: &[u8]) {
        self.0.unread.replace_with(|later| [bytes, later].concat().into());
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

    pub fn has_buffered(&self) -> bool {
        !self.0.output.borrow().is_empty()
    }

    /// Sends all that is buffered.
    pub fn poll_send_buffered(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut output = self.0.output.borrow_mut();
        while !output.is_empty() {
            let sent = ready!(self.poll_write_through(cx, &[IoSlice::new(&output)]))?;
            output.drain(..sent);
            if output.is_empty() {
                SPARE_BUFFER.set(std::mem::take(&mut output));
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write_through(
        &self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = self.stream().poll_write(cx, slices);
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
            ready!(self.stream().poll_read(cx, buffer))?;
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
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        if self.0.output.borrow().len() + length > MAX_BUFFERED {
            ready!(self.poll_send_buffered(cx))?;
        }
        if length > MAX_BUFFERED {
            return self.poll_write_through(cx, slices);
        }
        let mut output = self.0.output.borrow_mut();
        if output.capacity() == 0 {
            *output = SPARE_BUFFER.take();
        }
        for slice in slices {
            output.extend_from_slice(slice);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.has_buffered() && !self.is_stalled() {
            self.stream().expect_shutdown();
        }
        ready!(self.poll_send_buffered(cx))?;
        Poll::Ready(self.stream().shutdown())
    }
}

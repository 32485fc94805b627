//! A connection to an upstream, with the buffers and the timer that each request on it reuses.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::apps::proxy::Address;

/// A read asks for the first of these, and for twice as much each time that it is filled.
const SMALLEST_READ: usize = 8 << 10;
const LARGEST_READ: usize = 128 << 10;

pub(super) struct Connection {
    pub stream: TcpStream,
    /// The `Host` by which the upstream knows itself.
    pub authority: String,
    /// Received and not yet used.
    pub input: Bytes,
    /// To be sent, from `sent` on.
    pub output: Vec<u8>,
    sent: usize,
    room: BytesMut,
    read_size: usize,
    timer: Pin<Box<Sleep>>,
}

impl Connection {
    pub async fn open(address: &Address) -> io::Result<Box<Self>> {
        Ok(Box::new(Self {
            stream: address.connect().await?,
            authority: address.authority().into(),
            input: Bytes::new(),
            output: Vec::new(),
            sent: 0,
            room: BytesMut::new(),
            read_size: SMALLEST_READ,
            timer: Box::pin(sleep_until(Instant::now())),
        }))
    }

    /// Adds to `input`. Gives 0 when the upstream has closed.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.input.is_empty() {
            // Lets go of the last read's memory, so that it can be used again.
            self.input = Bytes::new();
        }
        ready!(self.stream.poll_read_ready(cx))?;
        self.room.reserve(self.read_size);
        let length = ready!(pin!(self.stream.read_buf(&mut self.room)).poll(cx))?;
        if length >= self.read_size {
            self.read_size = (self.read_size * 2).min(LARGEST_READ);
        }
        let received = self.room.split().freeze();
        self.input = match self.input.is_empty() {
            true => received,
            false => [&self.input[..], &received].concat().into(),
        };
        Poll::Ready(Ok(length))
    }

    /// Sends some of `output`, which is emptied once all of it has gone.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.sent += ready!(Pin::new(&mut self.stream).poll_write(cx, &self.output[self.sent..]))?;
        if self.sent == self.output.len() {
            self.output.clear();
            self.sent = 0;
        }
        Poll::Ready(Ok(()))
    }

    /// Ready at `deadline`. A deadline that recedes is found when the timer fires, so a busy
    /// connection moves its timer once a timeout and not once a request.
    pub fn poll_deadline(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if self.timer.deadline() > deadline {
            self.timer.as_mut().reset(deadline);
        }
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.timer.deadline() >= deadline {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(deadline);
        }
    }

    /// Gives back the memory that a large body needed.
    pub fn shrink(&mut self) {
        self.input = Bytes::new();
        self.output.shrink_to(SMALLEST_READ);
        if self.read_size > SMALLEST_READ {
            (self.room, self.read_size) = (BytesMut::new(), SMALLEST_READ);
        }
    }

    /// Whether the upstream has neither closed nor sent anything, as of the runtime's last look.
    /// While that is so, this makes no system call.
    pub fn seems_quiet(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The same, asked of the kernel.
    pub fn is_quiet(&self) -> bool {
        recv(&self.stream, &mut [0; 1], RecvFlags::PEEK) == Err(rustix::io::Errno::AGAIN)
    }
}

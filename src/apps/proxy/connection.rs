//! A connection to an upstream, with the buffers and the timer that each request on it reuses.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs, UnixStream};

use crate::connector::{Address, LazyTimer};

/// How soon to try a Unix socket again when its backlog is full.
const BACKLOG_RETRY_DELAY: Duration = Duration::from_millis(5);
/// A read asks for the first of these, and for twice as much each time that it is filled.
const MIN_READ: usize = 8 << 10;
const MAX_READ: usize = 128 << 10;

pub(super) struct Connection {
    pub stream: TcpStream,
    /// The `Host` by which the upstream knows itself.
    pub authority: String,
    /// Received and not yet used.
    pub input: Bytes,
    /// To be sent, from `sent` on.
    pub output: Vec<u8>,
    sent: usize,
    read_buffer: BytesMut,
    read_size: usize,
    pub timer: LazyTimer,
}

impl Connection {
    /// Connects, looking a host name up each time. The caller limits the time.
    pub async fn open(
        address: &Address<impl ToSocketAddrs + fmt::Display>,
    ) -> io::Result<Box<Self>> {
        let (stream, authority) = match address {
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                (stream, address.to_string())
            }
            Address::Unix(path) => (connect_unix(path).await?, "localhost".into()),
        };
        Ok(Box::new(Self {
            stream,
            authority,
            input: Bytes::new(),
            output: Vec::new(),
            sent: 0,
            read_buffer: BytesMut::new(),
            read_size: MIN_READ,
            timer: LazyTimer::default(),
        }))
    }

    /// Adds to `input`. Gives 0 when the upstream has closed.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.input.is_empty() {
            // Lets go of the last read's memory, so that it can be used again.
            self.input = Bytes::new();
        }
        ready!(self.stream.poll_read_ready(cx))?;
        self.read_buffer.reserve(self.read_size);
        let length = ready!(pin!(self.stream.read_buf(&mut self.read_buffer)).poll(cx))?;
        if length >= self.read_size {
            self.read_size = (self.read_size * 2).min(MAX_READ);
        }
        let received = self.read_buffer.split().freeze();
        self.input = if self.input.is_empty() {
            received
        } else {
            [&self.input[..], &received].concat().into()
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

    /// Gives back the memory that a large body needed.
    pub fn shrink(&mut self) {
        self.input = Bytes::new();
        self.output.shrink_to(MIN_READ);
        if self.read_size > MIN_READ {
            (self.read_buffer, self.read_size) = (BytesMut::new(), MIN_READ);
        }
    }

    /// Whether the upstream has neither closed nor sent anything, as of the runtime's last poll.
    /// While that is so, this makes no system call.
    pub fn was_idle(&self) -> bool {
        self.stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The same, asked of the kernel.
    pub fn is_idle(&self) -> bool {
        recv(&self.stream, &mut [0; 1], RecvFlags::PEEK) == Err(rustix::io::Errno::AGAIN)
    }
}

async fn connect_unix(path: &Path) -> io::Result<TcpStream> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                tokio::time::sleep(BACKLOG_RETRY_DELAY).await;
            }
            // Only reads, writes and shutdown follow, and those are the same for both kinds.
            other => return TcpStream::from_std(OwnedFd::from(other?.into_std()?).into()),
        }
    }
}

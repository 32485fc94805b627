//! A connection to an upstream, with the buffers and the timer that each request on it reuses.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, ToSocketAddrs, UnixStream};

use crate::api::Error;
use crate::connector::Address;
use crate::exchange::{LazyTimer, budget};

/// How soon to try a Unix socket again when its backlog is full.
const BACKLOG_RETRY_DELAY: Duration = Duration::from_millis(5);
/// A read asks for the first of these, and for twice as much each time that it is filled.
const MIN_READ: usize = 8 << 10;
const MAX_READ: usize = 128 << 10;

/// A client, by its connection's id and its address. Behind a trusted proxy, one connection carries
/// many clients.
pub(super) type Owner = (u64, Option<IpAddr>);

pub(super) struct Connection {
    pub stream: TcpStream,
    /// The `Host` by which the upstream knows itself.
    pub authority: String,
    /// Set once a client has tried to log the connection in. No other may then use it.
    pub owner: Option<Owner>,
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
            owner: None,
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
            self.read_size = (self.read_size * 2).min(budget::read_ahead(MAX_READ));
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

/// The ways that a proxied request goes wrong.
pub enum UpstreamError {
    /// No connection was made, so nothing was sent.
    Connect(io::Error),
    /// The supervised program is not running, so nothing was sent.
    Restarting,
    /// The upstream closed or reset the connection too soon.
    Closed,
    /// The upstream neither read nor wrote for too long.
    Timeout,
    /// The app was replaced or stopped, and `deploy.drain_timeout` has passed since.
    DrainTimeout,
    /// What the upstream sent is not a reply that can be passed on.
    Malformed(&'static str),
    /// The request's own body failed.
    Client(Error),
}

impl UpstreamError {
    /// What the client is told, which names no address.
    pub fn into_error(self) -> Error {
        let (status, reason) = match self {
            Self::Client(error) => return error,
            Self::Restarting => (StatusCode::SERVICE_UNAVAILABLE, "the app is restarting"),
            Self::Connect(error) if error.kind() != io::ErrorKind::TimedOut => {
                (StatusCode::BAD_GATEWAY, "the app cannot be reached")
            }
            Self::Connect(_) | Self::Timeout | Self::DrainTimeout => {
                (StatusCode::GATEWAY_TIMEOUT, "the app did not answer in time")
            }
            Self::Closed => (StatusCode::BAD_GATEWAY, "the app closed the connection"),
            Self::Malformed(_) => (StatusCode::BAD_GATEWAY, "the app's reply is malformed"),
        };
        Error::new(status, reason)
    }
}

/// In the log, this follows the upstream's name.
impl fmt::Display for UpstreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connect(error) => write!(f, "cannot be reached: {error}"),
            Self::Restarting => f.write_str("is restarting"),
            Self::Closed => f.write_str("closed the connection before the end of its reply"),
            Self::Timeout => f.write_str("was silent for too long"),
            Self::DrainTimeout => f.write_str("had not finished at deploy.drain_timeout"),
            Self::Malformed(what) => write!(f, "sent {what}"),
            Self::Client(error) => write!(f, "was not sent a whole request: {error}"),
        }
    }
}

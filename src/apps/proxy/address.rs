//! Where an upstream listens, and how to connect to it.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use socket2::{SockAddr, Socket, Type};
use tokio::net::{TcpStream, UnixStream};

/// How soon to try a Unix socket again when its backlog is full.
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);

/// Where an upstream listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A host and port. A name is looked up for each new connection.
    Tcp(String),
    /// A socket file.
    Unix(PathBuf),
}

impl Address {
    /// The `Host` by which the upstream knows itself.
    pub fn authority(&self) -> &str {
        match self {
            Self::Tcp(authority) => authority,
            Self::Unix(_) => "localhost",
        }
    }

    /// Connects, on an I/O thread. The caller limits the time.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        match self {
            Self::Tcp(authority) => {
                let stream = TcpStream::connect(authority).await?;
                stream.set_nodelay(true)?;
                Ok(stream)
            }
            Self::Unix(path) => loop {
                match UnixStream::connect(path).await {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        tokio::time::sleep(BACKLOG_PAUSE).await;
                    }
                    // Only reads, writes and shutdown follow, and those are the same for both.
                    other => return TcpStream::from_std(OwnedFd::from(other?.into_std()?).into()),
                }
            },
        }
    }

    /// Connects and hangs up, blocking for up to `patience`.
    pub fn probe(&self, patience: Duration) -> io::Result<()> {
        let address = match self {
            Self::Tcp(authority) => {
                let mut found = std::net::ToSocketAddrs::to_socket_addrs(authority)?;
                found.next().ok_or(io::ErrorKind::NotFound)?.into()
            }
            Self::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(&address, patience)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(authority) => f.write_str(authority),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

//! The address of a TCP or Unix socket.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use socket2::{SockAddr, Socket};

use crate::config::{FromValue, ParseError};

/// Where something listens. `Address<String>` has a `host:port` that is still to be resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address<T = SocketAddr> {
    Tcp(T),
    Unix(PathBuf),
}

impl Address {
    /// Where `socket` is bound.
    pub fn of(socket: &Socket) -> io::Result<Self> {
        let address = socket.local_addr()?;
        Ok(match address.as_socket() {
            Some(address) => Self::Tcp(address),
            None => Self::Unix(address.as_pathname().map(PathBuf::from).unwrap_or_default()),
        })
    }

    /// The address, unless it is a Unix socket's.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// The address as `bind` and `connect` take it.
    pub fn to_sock_addr(&self) -> io::Result<SockAddr> {
        match self {
            Self::Tcp(address) => Ok((*address).into()),
            Self::Unix(path) => SockAddr::unix(path),
        }
    }

    /// Whether the two could not both be bound.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (Self::Tcp(a), Self::Tcp(b)) = (self, other) else { return self == other };
        let is_any = a.ip().is_unspecified() || b.ip().is_unspecified();
        let shares_ip = a.ip() == b.ip() || (is_any && a.is_ipv4() == b.is_ipv4());
        a.port() == b.port() && a.port() != 0 && shares_ip
    }
}

impl FromValue for Address {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => SocketAddr::from_text(text).map(Self::Tcp),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

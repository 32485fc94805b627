//! The ways that a proxied request goes wrong.

use std::{fmt, io};

use http::StatusCode;

use crate::api::Error;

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

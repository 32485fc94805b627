//! Accepts a WebSocket, and sends on it.

use std::time::Duration;

use http::StatusCode;
use http::header::SEC_WEBSOCKET_PROTOCOL;

use super::callbacks::{Callbacks, sender};
use super::{Close, LiveLimits, Message, handshake};
use crate::api::{Request, Response, ResponseExt, Result};

/// Turns a request into a WebSocket.
///
/// ```
/// use quaycat::{App, WebSocket, testing::Client};
///
/// let app = App::new().get("/echo", |request| {
///     WebSocket::new().on_message(|socket, message| socket.send(message)).accept(request)
/// });
///
/// let mut socket = Client::new(app)?.web_socket("/echo")?;
/// socket.send("Hello");
/// assert_eq!(socket.receive_text().as_deref(), Some("Hello"));
/// # Ok::<(), quaycat::Error>(())
/// ```
///
/// The callbacks of one connection run on the app's executor, one at a time and in order. An error
/// or a panic closes that connection.
#[must_use]
pub struct WebSocket {
    callbacks: Callbacks<SocketSender>,
    limits: LiveLimits,
    protocols: Vec<String>,
    origins: Vec<String>,
}

impl Default for WebSocket {
    fn default() -> Self {
        let (protocols, origins) = (Vec::new(), Vec::new());
        Self { callbacks: Callbacks::NONE, limits: LiveLimits::new(true), protocols, origins }
    }
}

impl WebSocket {
    /// A WebSocket that ignores what it is sent.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs first. Clone the sender to keep it.
    pub fn on_open<F>(mut self, callback: F) -> Self
    where
        F: FnOnce(&SocketSender) -> Result<()> + Send + 'static,
    {
        self.callbacks.open = Some(Box::new(callback));
        self
    }

    /// Runs for each whole message.
    pub fn on_message<F>(mut self, callback: F) -> Self
    where
        F: FnMut(&SocketSender, Message<'_>) -> Result<()> + Send + 'static,
    {
        self.callbacks.message = Some(Box::new(callback));
        self
    }

    /// Runs last, once, however a connection that opened has ended.
    pub fn on_close<F>(mut self, callback: F) -> Self
    where
        F: FnOnce(&SocketSender, &Close) -> Result<()> + Send + 'static,
    {
        self.callbacks.close = Some(Box::new(callback));
        self
    }

    /// Speaks this subprotocol. Of several, the first that the client also offers is chosen.
    pub fn protocol(mut self, name: impl Into<String>) -> Self {
        self.protocols.push(name.into());
        self
    }

    /// Lets pages of another origin connect, such as `https://example.com`, or all with `*`.
    /// They then act with the visitor's cookies.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Sets the most bytes of a message from the client: 1 MiB.
    pub fn message_limit(mut self, bytes: usize) -> Self {
        self.limits.message_limit = bytes;
        self
    }

    /// Sets how many bytes may wait for a slow client before a send fails and closes it: 4 MiB.
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.limits.send_buffer = bytes;
        self
    }

    /// Sets the time between pings: 15 s, and at most half of the idle timeout.
    pub fn ping_interval(mut self, interval: Duration) -> Self {
        self.limits.heartbeat_ms = LiveLimits::milliseconds(interval);
        self
    }

    /// Sets how long the client may send nothing, not even the answer to a ping: 60 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.limits.idle_ms = LiveLimits::milliseconds(timeout);
        self
    }

    /// Gives the reply that opens the connection. Refuses what is no handshake with a 426 or a
    /// 400, and a page of another origin with a 403.
    pub fn accept(self, request: &Request) -> Result<Response> {
        handshake::check(request)?;
        handshake::check_origin(request, &self.origins)?;
        let protocol = self.protocols.into_iter().find(|name| {
            handshake::items(request, "sec-websocket-protocol").any(|offered| offered == name)
        });
        let body = self.callbacks.into_body(request, self.limits, protocol.clone());
        let response = Response::new(body).with_status(StatusCode::SWITCHING_PROTOCOLS);
        match protocol {
            Some(name) => response.with_header(SEC_WEBSOCKET_PROTOCOL, name),
            None => Ok(response),
        }
    }
}

sender! {
    /// Sends to the client of one [`WebSocket`].
    SocketSender
}

impl SocketSender {
    /// Queues text or bytes. Fails if the connection is closed, or if its send buffer is full,
    /// which closes it. After one failure, every send fails.
    pub fn send<'a>(&self, message: impl Into<Message<'a>>) -> Result<()> {
        self.0.send(message.into())
    }

    /// Closes after what is queued, and delivers no more messages. A code that may not be sent
    /// becomes 1000, and the reason is cut to 123 bytes.
    pub fn close(&self, code: u16, reason: &str) {
        self.0.close(code, reason);
    }

    /// The subprotocol that was chosen, if any was.
    pub fn protocol(&self) -> Option<&str> {
        self.0.protocol.as_deref()
    }
}

//! Accepts a WebSocket by the handshake of RFC 6455 section 4.2.1.

use std::time::Duration;

use http::header::{CONNECTION, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, Method, StatusCode, Version};

use super::callbacks::Callbacks;
use super::{Close, Error, LiveLimits, Message, Request, Response, ResponseExt, Result};
use super::{SocketSender, split_list};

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
#[derive(Default)]
#[must_use]
pub struct WebSocket {
    callbacks: Callbacks,
    limits: LiveLimits,
    protocols: Vec<String>,
    origins: Vec<String>,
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
        check_handshake(request)?;
        check_origin(request, &self.origins)?;
        let offered = || items(request, "sec-websocket-protocol");
        let protocol = self.protocols.into_iter().find(|it| offered().any(|o| o == it.as_bytes()));
        let callbacks = Callbacks { protocol: protocol.clone(), ..self.callbacks };
        let body = callbacks.into_body(request, LiveLimits { is_websocket: true, ..self.limits });
        let response = Response::new(body).with_status(StatusCode::SWITCHING_PROTOCOLS);
        match protocol {
            Some(name) => response.with_header(SEC_WEBSOCKET_PROTOCOL, name),
            None => Ok(response),
        }
    }
}

/// The items of a list header, over all of its lines.
fn items<'a>(request: &'a Request, name: &'static str) -> impl Iterator<Item = &'a [u8]> {
    request.header_lines(name).flat_map(|line| split_list(line, b','))
}

fn check_handshake(request: &Request) -> Result<()> {
    let has =
        |name, item: &[u8]| items(request, name).any(|found| found.eq_ignore_ascii_case(item));
    let is_http11 = request.version() == Version::HTTP_11;
    let is_upgrade = is_http11 && has("upgrade", b"websocket") && has("connection", b"upgrade");
    if !is_upgrade || request.header("sec-websocket-version") != Some("13") {
        if is_http11 {
            request.add_reply_header(UPGRADE, HeaderValue::from_static("websocket"));
            request.add_reply_header(CONNECTION, HeaderValue::from_static("upgrade"));
        }
        request.add_reply_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        let reason = "this is a WebSocket: it needs an HTTP/1.1 upgrade to version 13";
        return Err(Error::new(StatusCode::UPGRADE_REQUIRED, reason));
    }
    if request.method() != Method::GET {
        return Err(Error::bad_request("a WebSocket handshake is a GET"));
    }
    if !request.header("sec-websocket-key").is_some_and(is_key) {
        return Err(Error::bad_request("Sec-WebSocket-Key must be 16 bytes in base64"));
    }
    Ok(())
}

fn is_key(key: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    key.strip_suffix("==").is_some_and(|digits| digits.len() == 22 && digits.bytes().all(is_digit))
}

/// Browsers send cookies with a handshake from any page, and only `Origin` tells whose it is.
fn check_origin(request: &Request, allowed: &[String]) -> Result<()> {
    let Some(origin) = request.head.header("origin", 0) else { return Ok(()) };
    let origin = String::from_utf8_lossy(origin);
    let is_origin = |other: &str| canonical(other) == canonical(&origin);
    // A proxy that has not been listed may have taken TLS off, so `https` is always possible.
    let schemes = if request.peer().secure { &["https"][..] } else { &["http", "https"] };
    let is_own = |host| schemes.iter().any(|scheme| is_origin(&format!("{scheme}://{host}")));
    if request.header("host").is_some_and(is_own)
        || allowed.iter().any(|other| other == "*" || is_origin(other))
    {
        return Ok(());
    }
    let reason = "the page's Origin is not this Host, and the app does not allow it";
    Err(Error::new(StatusCode::FORBIDDEN, reason))
}

/// An origin as browsers write it: in lower case, with no default port and no final slash.
fn canonical(origin: &str) -> String {
    let origin = origin.trim_end_matches('/').to_ascii_lowercase();
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(&origin).to_owned()
}

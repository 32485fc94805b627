//! What the container and an app share of a WebSocket or an event stream.

use std::sync::Arc;
use std::time::Duration;

/// One whole WebSocket message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Text.
    Text(&'a str),
    /// Bytes.
    Binary(&'a [u8]),
}

impl<'a> Message<'a> {
    /// The text, unless the message is binary.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Binary(_) => None,
        }
    }

    /// The bytes of either kind.
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

macro_rules! message_from {
    ($($kind:ident $source:ty),*) => {$(
        impl<'a> From<&'a $source> for Message<'a> {
            fn from(content: &'a $source) -> Self {
                Self::$kind(content)
            }
        }
    )*};
}
message_from!(Text str, Text String, Binary [u8], Binary Vec<u8>, Binary bytes::Bytes);

/// Why a WebSocket closed, in the words of the side that closed it first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Close {
    /// A code of RFC 6455, or an application's own from 3000 to 4999.
    pub code: u16,
    /// Often empty.
    pub reason: String,
}

impl Close {
    /// 1000: the work is done.
    pub const NORMAL: u16 = 1000;
    /// 1001: the page was left, the app is stopping, or the client fell silent.
    pub const GOING_AWAY: u16 = 1001;
    /// 1002: the client broke the protocol.
    pub const PROTOCOL_ERROR: u16 = 1002;
    /// 1005: the client closed and gave no code.
    pub const NO_CODE: u16 = 1005;
    /// 1006: the connection ended with no close frame.
    pub const LOST: u16 = 1006;
    /// 1007: a text was not UTF-8.
    pub const INVALID_TEXT: u16 = 1007;
    /// 1008: the app refused a message, or the client read too slowly.
    pub const POLICY: u16 = 1008;
    /// 1009: a message was over the limit.
    pub const TOO_LARGE: u16 = 1009;
    /// 1011: a callback failed or panicked.
    pub const FAULT: u16 = 1011;

    /// A close with this code and reason.
    pub fn new(code: u16, reason: &str) -> Self {
        Self { code, reason: reason.to_owned() }
    }

    /// What a full send buffer closes with.
    pub(crate) fn too_slow() -> Self {
        Self::new(Self::POLICY, "the client reads too slowly")
    }
}

/// A connection that a handler has accepted, and that is yet to open.
pub struct LiveConnection {
    /// What the app asks of the container.
    pub limits: LiveLimits,
    /// The app's side.
    pub callbacks: Box<dyn LiveCallbacks>,
}

/// The kind of a connection, and its limits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LiveLimits {
    /// A WebSocket, or else an event stream.
    pub is_websocket: bool,
    /// The most bytes of a message from the client.
    pub message_limit: usize,
    /// A send fails once this many bytes wait for the client.
    pub send_buffer: usize,
    /// The time between pings or heartbeats.
    pub heartbeat_ms: u32,
    /// How long a WebSocket's client may be silent.
    pub idle_ms: u32,
}

impl Default for LiveLimits {
    fn default() -> Self {
        let (is_websocket, message_limit, send_buffer) = (false, 1 << 20, 4 << 20);
        Self { is_websocket, message_limit, send_buffer, heartbeat_ms: 15_000, idle_ms: 60_000 }
    }
}

impl LiveLimits {
    /// Whether a send is refused when `queued` bytes wait. A lone message of any size is not.
    pub fn is_full_at(&self, queued: usize) -> bool {
        queued >= self.send_buffer.max(1)
    }

    /// A time that a timer can be set to.
    pub(super) fn milliseconds(time: Duration) -> u32 {
        time.as_millis().clamp(10, u32::MAX.into()) as u32
    }
}

/// An app's callbacks. They, and the destructor, may block. Faults are caught and logged inside.
///
/// The calls are `open`, any number of `message`, then `close`; or none at all.
pub trait LiveCallbacks: Send {
    /// The connection is open, and `sender` leads to its client.
    fn open(&mut self, sender: Arc<dyn LiveSender>);

    /// The client sent this.
    fn message(&mut self, message: Message<'_>);

    /// The connection is over.
    fn close(&mut self, close: &Close);
}

/// The way to a client. No method blocks, and none keeps anything of the app's.
pub trait LiveSender: Send + Sync {
    /// Queues a message, or an event in its written form. Once it is false, it stays so.
    fn send(&self, message: Message<'_>) -> bool;

    /// Closes after what is queued. The code and the reason fit a close frame.
    fn close(&self, code: u16, reason: &str);

    /// How many bytes wait for the client. `None` once it is closed.
    fn queued(&self) -> Option<usize>;
}

//! How the container and an app's live connection see each other.

use std::sync::Arc;
use std::time::Duration;

use super::{Close, Message};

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

impl LiveLimits {
    pub(super) const fn new(is_websocket: bool) -> Self {
        let (message_limit, send_buffer) = (1 << 20, 4 << 20);
        Self { is_websocket, message_limit, send_buffer, heartbeat_ms: 15_000, idle_ms: 60_000 }
    }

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

//! Connections that outlive their request: WebSockets and event streams.

mod callbacks;
mod event;
mod event_stream;
mod handshake;
mod message;
mod seam;
mod web_socket;

pub use event::Event;
pub use event_stream::{EventSender, EventStream};
pub use message::{Close, Message};
pub use seam::{LiveCallbacks, LiveConnection, LiveLimits, LiveSender};
pub use web_socket::{SocketSender, WebSocket};

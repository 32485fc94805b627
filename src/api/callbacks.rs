//! Runs an app's callbacks for one WebSocket or event stream, and gives them a sender.
//!
//! A fault closes that connection alone, and is logged once. The app outlives its callbacks, so
//! the stop hooks come after every close callback.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::request::RequestDispatcher;
use super::{Body, Content, Request, Result, fault};
use super::{Close, LiveCallbacks, LiveConnection, LiveLimits, LiveSender, Message};

/// The most bytes of a reason that fit a close frame.
const LONGEST_REASON: usize = 123;

type OnOpen = Box<dyn FnOnce(&SocketSender) -> Result<()> + Send>;
type OnMessage = Box<dyn FnMut(&SocketSender, Message<'_>) -> Result<()> + Send>;
type OnClose = Box<dyn FnOnce(&SocketSender, &Close) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Callbacks {
    pub open: Option<OnOpen>,
    pub message: Option<OnMessage>,
    pub close: Option<OnClose>,
    /// The subprotocol that was chosen.
    pub protocol: Option<String>,
}

impl Callbacks {
    /// The body that has the container keep the connection open.
    pub fn into_body(self, request: &Request, limits: LiveLimits) -> Body {
        let (path, _app) = (request.full_path().to_owned(), Arc::clone(request.app()));
        let callbacks = Box::new(Adapter { callbacks: self, sender: None, path, _app });
        Body::from_content(Content::Live(Box::new(LiveConnection { limits, callbacks })))
    }
}

struct Adapter {
    callbacks: Callbacks,
    sender: Option<SocketSender>,
    path: String,
    /// Last, so that it is dropped after the callbacks.
    _app: Arc<dyn RequestDispatcher>,
}

impl Adapter {
    fn call(&mut self, name: &str, run: impl FnOnce(&mut Callbacks, &SocketSender) -> Result<()>) {
        let Some(sender) = &self.sender else { return };
        let Err(error) = fault::catch(|| run(&mut self.callbacks, sender)) else { return };
        match error.cause() {
            Some(cause) if cause.is::<Closed>() && !sender.is_open() => {}
            Some(_) => {
                fault::report(format_args!("{name} of {}", self.path), &error);
                sender.close(Close::FAULT, "");
            }
            None => sender.close(Close::POLICY, error.message().unwrap_or_default()),
        }
    }
}

impl LiveCallbacks for Adapter {
    fn open(&mut self, sender: Arc<dyn LiveSender>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, protocol) = (NEXT_ID.fetch_add(1, Relaxed), self.callbacks.protocol.take());
        let channel = Channel { id, protocol, sender, is_closed_by_app: false.into() };
        self.sender = Some(SocketSender(Arc::new(channel)));
        self.call("on_open", |all, sender| all.open.take().map_or(Ok(()), |open| open(sender)));
    }

    fn message(&mut self, message: Message<'_>) {
        self.call("on_message", |all, sender| match &mut all.message {
            Some(take) if !sender.0.is_closed_by_app.load(Relaxed) => take(sender, message),
            _ => Ok(()),
        });
    }

    fn close(&mut self, why: &Close) {
        self.call("on_close", |all, sender| all.close.take().map_or(Ok(()), |on| on(sender, why)));
    }
}

/// Sends to the client of one [`WebSocket`](super::WebSocket).
///
/// It is cheap to clone, any thread may use it, and no method blocks.
#[derive(Clone)]
pub struct SocketSender(Arc<Channel>);

struct Channel {
    id: u64,
    protocol: Option<String>,
    sender: Arc<dyn LiveSender>,
    /// The app itself closed it, and wants no more messages.
    is_closed_by_app: AtomicBool,
}

impl SocketSender {
    /// Queues text or bytes. Fails if the connection is closed, or if its send buffer is full,
    /// which closes it. After one failure, every send fails.
    pub fn send<'a>(&self, message: impl Into<Message<'a>>) -> Result<()> {
        if self.0.sender.send(message.into()) { Ok(()) } else { Err(Closed.into()) }
    }

    /// Closes after what is queued, and delivers no more messages. A code that may not be sent
    /// becomes 1000, and the reason is cut to 123 bytes.
    pub fn close(&self, code: u16, reason: &str) {
        self.0.is_closed_by_app.store(true, Relaxed);
        let may_be_sent = matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999);
        let code = if may_be_sent { code } else { Close::NORMAL };
        self.0.sender.close(code, &reason[..reason.floor_char_boundary(LONGEST_REASON)]);
    }

    /// The subprotocol that was chosen, if any was.
    pub fn protocol(&self) -> Option<&str> {
        self.0.protocol.as_deref()
    }

    /// A number that no other connection of this app has, to keep it in a map by.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether the connection still takes sends.
    pub fn is_open(&self) -> bool {
        self.0.sender.queued().is_some()
    }

    /// How many bytes wait for the client. A source that can slow down watches this.
    pub fn queued(&self) -> usize {
        self.0.sender.queued().unwrap_or(0)
    }
}

impl fmt::Debug for SocketSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SocketSender").field(&self.id()).finish()
    }
}

/// Why a send fails.
#[derive(Debug)]
struct Closed;

impl std::error::Error for Closed {}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot send: the connection is closed")
    }
}

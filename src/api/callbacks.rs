//! Runs an app's callbacks for one connection, and is what its senders have in common.
//!
//! A fault closes that connection alone, and is logged once. The app outlives its callbacks, so
//! the stop hooks come after every close callback.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::instance::Running;
use super::{Body, Content, Request, Result, fault};
use super::{Close, LiveCallbacks, LiveConnection, LiveLimits, LiveSender, Message};

/// The most bytes of a reason that fit a close frame.
const LONGEST_REASON: usize = 123;

type OnOpen<S> = Box<dyn FnOnce(&S) -> Result<()> + Send>;
type OnMessage<S> = Box<dyn FnMut(&S, Message<'_>) -> Result<()> + Send>;
type OnClose<S> = Box<dyn FnOnce(&S, &Close) -> Result<()> + Send>;

/// The callbacks, which are given a sender of type `S`.
pub(super) struct Callbacks<S> {
    pub open: Option<OnOpen<S>>,
    pub message: Option<OnMessage<S>>,
    pub close: Option<OnClose<S>>,
}

/// A public face on a [`Channel`].
pub(super) trait Sender: Send + 'static {
    fn new(channel: Arc<Channel>) -> Self;
    fn channel(&self) -> &Channel;
}

impl<S: Sender> Callbacks<S> {
    pub const NONE: Self = Self { open: None, message: None, close: None };

    /// The body that has the container keep the connection open.
    pub fn into_body(
        self,
        request: &Request,
        limits: LiveLimits,
        protocol: Option<String>,
    ) -> Body {
        let (path, _app) = (request.full_path().to_owned(), Arc::clone(request.running()));
        let callbacks = Box::new(Adapter { callbacks: self, sender: None, protocol, path, _app });
        Body::from_content(Content::Live(Box::new(LiveConnection { limits, callbacks })))
    }
}

struct Adapter<S> {
    callbacks: Callbacks<S>,
    sender: Option<S>,
    protocol: Option<String>,
    path: String,
    /// Last, so that it is dropped after the callbacks.
    _app: Arc<Running>,
}

impl<S: Sender> Adapter<S> {
    fn call(&mut self, name: &str, callback: impl FnOnce(&mut Callbacks<S>, &S) -> Result<()>) {
        let Some(sender) = &self.sender else { return };
        let Err(error) = fault::catch(|| callback(&mut self.callbacks, sender)) else { return };
        let channel = sender.channel();
        match error.cause() {
            Some(cause) if cause.is::<Closed>() && channel.queued().is_none() => {}
            Some(_) => {
                fault::report(format_args!("{name} of {}", self.path), &error);
                channel.close(Close::FAULT, "");
            }
            None => channel.close(Close::POLICY, error.message().unwrap_or_default()),
        }
    }
}

impl<S: Sender> LiveCallbacks for Adapter<S> {
    fn open(&mut self, sender: Arc<dyn LiveSender>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, protocol) = (NEXT_ID.fetch_add(1, Relaxed), self.protocol.take());
        let channel = Channel { id, protocol, sender, is_closed_by_app: false.into() };
        self.sender = Some(S::new(Arc::new(channel)));
        self.call("on_open", |all, sender| all.open.take().map_or(Ok(()), |open| open(sender)));
    }

    fn message(&mut self, message: Message<'_>) {
        self.call("on_message", |all, sender| match &mut all.message {
            Some(take) if !sender.channel().is_closed_by_app.load(Relaxed) => take(sender, message),
            _ => Ok(()),
        });
    }

    fn close(&mut self, why: &Close) {
        self.call("on_close", |all, sender| all.close.take().map_or(Ok(()), |on| on(sender, why)));
    }
}

/// One connection, as all the clones of its sender share it.
pub(super) struct Channel {
    pub id: u64,
    pub protocol: Option<String>,
    sender: Arc<dyn LiveSender>,
    /// The app itself closed it, and wants no more messages.
    is_closed_by_app: AtomicBool,
}

impl Channel {
    pub fn send(&self, message: Message<'_>) -> Result<()> {
        self.sender.send(message).then_some(()).ok_or_else(|| Closed.into())
    }

    pub fn close(&self, code: u16, reason: &str) {
        self.is_closed_by_app.store(true, Relaxed);
        let may_be_sent = matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999);
        let code = if may_be_sent { code } else { Close::NORMAL };
        self.sender.close(code, &reason[..reason.floor_char_boundary(LONGEST_REASON)]);
    }

    pub fn queued(&self) -> Option<usize> {
        self.sender.queued()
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

/// Defines a sender, with the methods that both kinds have.
macro_rules! sender {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is cheap to clone, any thread may use it, and no method blocks.
        #[derive(Clone)]
        pub struct $name(std::sync::Arc<$crate::api::callbacks::Channel>);

        impl $name {
            /// A number that no other connection of this app has, to keep it in a map by.
            pub fn id(&self) -> u64 {
                self.0.id
            }

            /// Whether the connection still takes sends.
            pub fn is_open(&self) -> bool {
                self.0.queued().is_some()
            }

            /// How many bytes wait for the client. A source that can slow down watches this.
            pub fn queued(&self) -> usize {
                self.0.queued().unwrap_or(0)
            }
        }

        impl $crate::api::callbacks::Sender for $name {
            fn new(channel: std::sync::Arc<$crate::api::callbacks::Channel>) -> Self {
                Self(channel)
            }

            fn channel(&self) -> &$crate::api::callbacks::Channel {
                &self.0
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.id()).finish()
            }
        }
    };
}
pub(super) use sender;

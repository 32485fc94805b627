//! The client's end of a WebSocket or an event stream, with no socket.
//!
//! Callbacks run on the test's own thread, inside the call that causes them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::Client;
use crate::api::{
    Close, Content, Error, Event, LiveCallbacks, LiveConnection, LiveLimits, LiveSender, Message,
    Result,
};

/// How long a receive waits, so that a missing message fails a test instead of hanging it.
const PATIENCE: Duration = Duration::from_secs(30);

impl Client {
    /// Opens a WebSocket. A refusal is an error with the reply's status and text.
    pub fn web_socket(&self, target: &str) -> Result<TestSocket> {
        self.web_socket_with(http::Request::get(target).body(())?)
    }

    /// As [`web_socket`](Self::web_socket), with headers such as `Origin`.
    pub fn web_socket_with(&self, mut request: http::Request<()>) -> Result<TestSocket> {
        for (name, value) in [
            ("host", "localhost"),
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
        ] {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        self.connect(request, true).map(TestSocket)
    }

    /// Opens an event stream. A refusal is an error with the reply's status and text.
    pub fn event_stream(&self, target: &str) -> Result<TestEvents> {
        self.event_stream_with(http::Request::get(target).body(())?)
    }

    /// As [`event_stream`](Self::event_stream), with headers such as `Last-Event-ID`.
    pub fn event_stream_with(&self, request: http::Request<()>) -> Result<TestEvents> {
        self.connect(request, false).map(TestEvents)
    }

    fn connect(&self, request: http::Request<()>, is_websocket: bool) -> Result<Connection> {
        let (head, body) = self.respond(request.map(|()| Bytes::new())).into_parts();
        let LiveConnection { limits, mut callbacks } = match body.into_content() {
            Content::Live(live) if live.limits.is_websocket == is_websocket => *live,
            Content::Full(text) => {
                return Err(Error::new(head.status, String::from_utf8_lossy(&text)));
            }
            _ => return Err(Error::new(head.status, "the reply is of another kind")),
        };
        let inbox = Arc::new(Inbox { limits, state: Mutex::default(), changed: Condvar::new() });
        callbacks.open(inbox.clone());
        let (headers, _client) = (head.headers, self.visitor());
        let mut connection = Connection { callbacks: Some(callbacks), inbox, headers, _client };
        connection.settle();
        Ok(connection)
    }
}

/// A WebSocket under test. Dropping it is a connection lost.
pub struct TestSocket(Connection);

impl TestSocket {
    /// Sends a message, and runs the app's callback for it.
    pub fn send<'a>(&mut self, message: impl Into<Message<'a>>) {
        let message = message.into();
        if message.bytes().len() > self.0.inbox.limits.message_limit {
            self.0.inbox.close(Close::TOO_LARGE, "");
        } else if let Some(callbacks) = &mut self.0.callbacks {
            callbacks.message(message);
        }
        self.0.settle();
    }

    /// Waits for the next message, which must be text. `None` once it is closed and all is read.
    pub fn receive_text(&mut self) -> Option<String> {
        self.0.receive(true).map(|text| String::from_utf8_lossy(&text).into_owned())
    }

    /// As [`receive_text`](Self::receive_text), for a message that must be binary.
    pub fn receive_binary(&mut self) -> Option<Vec<u8>> {
        self.0.receive(false)
    }

    /// Closes it, and runs the app's callback for that.
    pub fn close(&mut self, code: u16, reason: &str) {
        self.0.inbox.close(code, reason);
        self.0.settle();
    }

    /// Why it closed, if it has.
    pub fn closed(&self) -> Option<Close> {
        self.0.inbox.lock().close.clone()
    }

    /// The headers of the reply that opened it.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }
}

/// An event stream under test. Dropping it is a client that leaves.
pub struct TestEvents(Connection);

impl TestEvents {
    /// Waits for the next event. `None` once the stream has ended and all is read.
    pub fn receive(&mut self) -> Option<Event> {
        std::iter::from_fn(|| self.0.receive(true))
            .find_map(|written| Event::read(&String::from_utf8_lossy(&written)))
    }

    /// The headers of the reply.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }
}

struct Connection {
    /// Until it has been told of the close.
    callbacks: Option<Box<dyn LiveCallbacks>>,
    inbox: Arc<Inbox>,
    headers: HeaderMap,
    /// Keeps the app's folders.
    _client: Client,
}

impl Connection {
    /// Runs the close callback if it is due.
    fn settle(&mut self) {
        let close = self.inbox.lock().close.clone();
        if let Some(close) = close
            && let Some(mut callbacks) = self.callbacks.take()
        {
            callbacks.close(&close);
        }
    }

    fn receive(&mut self, wants_text: bool) -> Option<Vec<u8>> {
        let is_quiet = |state: &mut State| state.messages.is_empty() && state.close.is_none();
        let waited = self.inbox.changed.wait_timeout_while(self.inbox.lock(), PATIENCE, is_quiet);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        let message = state.messages.pop_front();
        state.queued -= message.as_ref().map_or(0, |(_, bytes)| bytes.len());
        drop(state);
        assert!(!wait.timed_out(), "the app sent nothing for {PATIENCE:?}");
        self.settle();
        let (is_text, bytes) = message?;
        assert!(is_text == wants_text, "the app sent a message of the other kind");
        Some(bytes)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.inbox.close(Close::LOST, "");
        self.settle();
    }
}

struct Inbox {
    limits: LiveLimits,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Whether each is text, and its bytes.
    messages: VecDeque<(bool, Vec<u8>)>,
    queued: usize,
    close: Option<Close>,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LiveSender for Inbox {
    fn send(&self, message: Message<'_>) -> bool {
        let mut state = self.lock();
        if self.limits.is_full_at(state.queued) {
            state.close.get_or_insert_with(Close::too_slow);
        }
        if state.close.is_none() {
            state.queued += message.bytes().len();
            state.messages.push_back((message.text().is_some(), message.bytes().into()));
        }
        self.changed.notify_all();
        state.close.is_none()
    }

    fn close(&self, code: u16, reason: &str) {
        self.lock().close.get_or_insert_with(|| Close::new(code, reason));
        self.changed.notify_all();
    }

    fn queued(&self) -> Option<usize> {
        let state = self.lock();
        state.close.is_none().then_some(state.queued)
    }
}

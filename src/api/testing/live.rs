//! The client's end of a WebSocket or an event stream, with no socket.
//!
//! Callbacks run on the test's own thread, inside the call that causes them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::HeaderMap;

use crate::api::{Close, Event, LiveCallbacks, LiveConnection, LiveLimits, LiveSender, Message};

/// How long a receive waits, so that a missing message fails a test instead of hanging it.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A WebSocket under test. Dropping it is a connection lost.
pub struct TestSocket(pub(super) Connection);

impl TestSocket {
    /// Sends a message, and runs the app's callback for it.
    pub fn send<'a>(&mut self, message: impl Into<Message<'a>>) {
        let message = message.into();
        if message.bytes().len() > self.0.inbox.limits.message_limit {
            self.0.inbox.close(Close::TOO_LARGE, "");
        } else if let Some(callbacks) = &mut self.0.callbacks {
            callbacks.message(message);
        }
        self.0.notify_if_closed();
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
        self.0.notify_if_closed();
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
pub struct TestEvents(pub(super) Connection);

impl TestEvents {
    /// Waits for the next event. `None` once the stream has ended and all is read.
    pub fn receive(&mut self) -> Option<Event> {
        std::iter::from_fn(|| self.0.receive(true))
            .find_map(|written| Event::decode(&String::from_utf8_lossy(&written)))
    }

    /// The headers of the reply.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }
}

pub(super) struct Connection {
    /// Until it has been told of the close.
    callbacks: Option<Box<dyn LiveCallbacks>>,
    inbox: Arc<Inbox>,
    headers: HeaderMap,
    /// Keeps the app's folders.
    _app: Arc<dyn Send + Sync>,
}

impl Connection {
    pub fn open(live: LiveConnection, headers: HeaderMap, _app: Arc<dyn Send + Sync>) -> Self {
        let LiveConnection { limits, mut callbacks } = live;
        let inbox = Arc::new(Inbox { limits, state: Mutex::default(), changed: Condvar::new() });
        callbacks.open(inbox.clone());
        let mut connection = Self { callbacks: Some(callbacks), inbox, headers, _app };
        connection.notify_if_closed();
        connection
    }

    /// Runs the close callback if it is due.
    fn notify_if_closed(&mut self) {
        let close = self.inbox.lock().close.clone();
        if let Some(close) = close
            && let Some(mut callbacks) = self.callbacks.take()
        {
            callbacks.close(&close);
        }
    }

    fn receive(&mut self, wants_text: bool) -> Option<Vec<u8>> {
        let is_quiet = |state: &mut InboxState| state.messages.is_empty() && state.close.is_none();
        let waited = self.inbox.changed.wait_timeout_while(self.inbox.lock(), TIMEOUT, is_quiet);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        let message = state.messages.pop_front();
        state.queued -= message.as_ref().map_or(0, |(_, bytes)| bytes.len());
        drop(state);
        assert!(!wait.timed_out(), "the app sent nothing for {TIMEOUT:?}");
        self.notify_if_closed();
        let (is_text, bytes) = message?;
        assert!(is_text == wants_text, "the app sent a message of the other kind");
        Some(bytes)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.inbox.close(Close::LOST, "");
        self.notify_if_closed();
    }
}

struct Inbox {
    limits: LiveLimits,
    state: Mutex<InboxState>,
    changed: Condvar,
}

#[derive(Default)]
struct InboxState {
    /// Whether each is text, and its bytes.
    messages: VecDeque<(bool, Vec<u8>)>,
    queued: usize,
    close: Option<Close>,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, InboxState> {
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

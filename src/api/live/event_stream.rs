//! Opens a stream of server-sent events, and sends on it.

use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use super::callbacks::{Callbacks, sender};
use super::{Close, Event, LiveLimits, Message, event};
use crate::api::{Request, Response, ResponseExt, Result};

/// Answers a request with a stream of server-sent events.
///
/// ```
/// use quaycat::{App, Event, EventStream, testing::Client};
///
/// let app = App::new().get("/news", |request| {
///     EventStream::new().on_open(|events| events.send(&Event::new("Hello"))).open(request)
/// });
///
/// let mut news = Client::new(app)?.event_stream("/news")?;
/// assert_eq!(news.receive(), Some(Event::new("Hello")));
/// # Ok::<(), quaycat::Error>(())
/// ```
///
/// The callbacks run on the app's executor. The stream stays open, holding no thread, until either
/// side closes it.
#[must_use]
pub struct EventStream {
    callbacks: Callbacks<EventSender>,
    limits: LiveLimits,
    retry: Option<Duration>,
}

impl Default for EventStream {
    fn default() -> Self {
        Self { callbacks: Callbacks::NONE, limits: LiveLimits::new(false), retry: None }
    }
}

impl EventStream {
    /// A stream that sends nothing but heartbeats.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs first. Clone the sender to keep it.
    pub fn on_open<F>(mut self, callback: F) -> Self
    where
        F: FnOnce(&EventSender) -> Result<()> + Send + 'static,
    {
        self.callbacks.open = Some(Box::new(callback));
        self
    }

    /// Runs last, once, however a stream that opened has ended.
    pub fn on_close<F>(mut self, callback: F) -> Self
    where
        F: FnOnce(&EventSender) -> Result<()> + Send + 'static,
    {
        self.callbacks.close = Some(Box::new(|events, _| callback(events)));
        self
    }

    /// Tells the client how long to wait before it reconnects.
    pub fn retry(mut self, delay: Duration) -> Self {
        self.retry = Some(delay);
        self
    }

    /// Sets the time between heartbeats, by which a departed client is noticed: 15 s.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.limits.heartbeat_ms = LiveLimits::milliseconds(interval);
        self
    }

    /// Sets how many bytes may wait for a slow client before a send fails and ends it: 4 MiB.
    pub fn send_buffer(mut self, bytes: usize) -> Self {
        self.limits.send_buffer = bytes;
        self
    }

    /// Gives the reply that opens the stream.
    pub fn open(mut self, request: &Request) -> Result<Response> {
        if let Some(delay) = self.retry {
            let open = self.callbacks.open.take();
            self = self.on_open(move |events| {
                // A client that has gone already still gets both of its callbacks.
                let _ = events.0.send(Message::Text(&event::retry(delay)));
                open.map_or(Ok(()), |open| open(events))
            });
        }
        Response::new(self.callbacks.into_body(request, self.limits, None))
            .with_header(CONTENT_TYPE, "text/event-stream")?
            .with_header(CACHE_CONTROL, "no-cache, no-transform")?
            .with_header("x-accel-buffering", "no")
    }
}

sender! {
    /// Sends to the client of one [`EventStream`].
    EventSender
}

impl EventSender {
    /// Queues an event. Fails if the stream has ended, or if its send buffer is full, which ends
    /// it; every later send then fails too. Also fails if the name or the id has a line break.
    pub fn send(&self, event: &Event) -> Result<()> {
        self.0.send(Message::Text(&event.written()?))
    }

    /// Ends the stream after what is queued. A browser then reconnects.
    pub fn close(&self) {
        self.0.close(Close::NORMAL, "");
    }
}

impl Request {
    /// The id of the last event that a reconnecting client received.
    pub fn last_event_id(&self) -> Option<&str> {
        self.header("last-event-id")
    }
}

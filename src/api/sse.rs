//! Opens a stream of server-sent events, and sends on it.

use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use super::callbacks::Callbacks;
use super::{Close, Error, LiveLimits, Request, Response, ResponseExt, Result, SocketSender};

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
#[derive(Default)]
#[must_use]
pub struct EventStream {
    callbacks: Callbacks,
    limits: LiveLimits,
    retry: Option<Duration>,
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
        self.callbacks.open = Some(Box::new(|sender| callback(&EventSender(sender.clone()))));
        self
    }

    /// Runs last, once, however a stream that opened has ended.
    pub fn on_close<F>(mut self, callback: F) -> Self
    where
        F: FnOnce(&EventSender) -> Result<()> + Send + 'static,
    {
        self.callbacks.close = Some(Box::new(|sender, _| callback(&EventSender(sender.clone()))));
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
                let _ = events.0.send(&format!("retry: {}\n\n", delay.as_millis()));
                open.map_or(Ok(()), |open| open(&events.0))
            });
        }
        Response::new(self.callbacks.into_body(request, self.limits))
            .with_header(CONTENT_TYPE, "text/event-stream")?
            .with_header(CACHE_CONTROL, "no-cache, no-transform")?
            .with_header("x-accel-buffering", "no")
    }
}

/// Sends to the client of one [`EventStream`].
///
/// It is cheap to clone, any thread may use it, and no method blocks.
#[derive(Clone, Debug)]
pub struct EventSender(SocketSender);

impl EventSender {
    /// Queues an event. Fails if the stream has ended, or if its send buffer is full, which ends
    /// it; every later send then fails too. Also fails if the name or the id has a line break.
    pub fn send(&self, event: &Event) -> Result<()> {
        self.0.send(&event.encode()?)
    }

    /// Ends the stream after what is queued. A browser then reconnects.
    pub fn close(&self) {
        self.0.close(Close::NORMAL, "");
    }

    /// A number that no other connection of this app has, to keep it in a map by.
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// Whether the stream still takes sends.
    pub fn is_open(&self) -> bool {
        self.0.is_open()
    }

    /// How many bytes wait for the client. A source that can slow down watches this.
    pub fn queued(&self) -> usize {
        self.0.queued()
    }
}

/// A server-sent event. Whatever its parts hold, it reaches the client as one event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Event {
    /// The data, which may have many lines. The client sees each line ending as `\n`.
    pub data: String,
    /// The name that the client listens for, if not `message`.
    pub name: Option<String>,
    /// What the client gives back as `Last-Event-ID` when it reconnects.
    pub id: Option<String>,
}

impl Event {
    /// An event with this data.
    pub fn new(data: impl Into<String>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    /// An event whose data is `value` as JSON.
    pub fn json(value: &(impl serde::Serialize + ?Sized)) -> Result<Self> {
        Ok(Self::new(serde_json::to_string(value)?))
    }

    /// The event with this name.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The event with this id.
    pub fn with_id(self, id: impl ToString) -> Self {
        Self { id: Some(id.to_string()), ..self }
    }

    /// Fails for a name or an id that the format cannot carry.
    fn encode(&self) -> Result<String> {
        let mut text = String::with_capacity(self.data.len() + 64);
        for (field, value) in [("id", &self.id), ("event", &self.name)] {
            let Some(value) = value else { continue };
            if value.contains(['\r', '\n', '\0']) {
                let cause = format!("an event's `{field}` cannot hold a line break or a NUL");
                return Err(Error::internal(cause));
            }
            text.extend([field, ": ", value, "\n"]);
        }
        for line in self.data.split("\r\n").flat_map(|lines| lines.split(['\r', '\n'])) {
            text.extend(["data: ", line, "\n"]);
        }
        text.push('\n');
        Ok(text)
    }

    /// The event that [`encode`](Self::encode) gave this text for. `None` if it holds none.
    pub(super) fn decode(text: &str) -> Option<Self> {
        let fields = || text.split('\n').filter_map(|line| line.split_once(": "));
        let values =
            |wanted| fields().filter(move |(name, _)| *name == wanted).map(|field| field.1);
        let first = |wanted| values(wanted).next().map(str::to_owned);
        let lines: Vec<_> = values("data").collect();
        let event = Self { data: lines.join("\n"), name: first("event"), id: first("id") };
        (!lines.is_empty()).then_some(event)
    }
}

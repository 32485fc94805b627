//! The one subscriber of `tracing` and logger of `log`.

use std::sync::{Arc, OnceLock};

use log::Level;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata, Subscriber};

use super::record::{FieldList, LogEvent, SpanData};
use super::spans::Span;
use crate::api::request_id::RequestId;

/// Spans down to this level are kept at any log level, for traces and as the context of errors.
const SPAN_LEVEL: Level = Level::Info;

/// Set in an app's library.
pub static LIBRARY_LOGGER: OnceLock<Box<dyn log::Log>> = OnceLock::new();

/// For what the container says of an app, which a logger of the app's own must not filter out.
pub fn container_logger() -> &'static dyn log::Log {
    LIBRARY_LOGGER.get().map_or(log::logger(), Box::as_ref)
}

/// A warning to [`container_logger`], past any level that an app's own logger has set.
pub fn warn(text: std::fmt::Arguments<'_>) {
    let record = log::Record::builder().level(log::Level::Warn).target("app").args(text).build();
    container_logger().log(&record);
}

/// Where a [`Logger`] sends what it is told.
pub trait LogSink: Send + Sync + 'static {
    /// `tracing` caches it, until its interest cache is rebuilt.
    fn max_level(&self) -> log::LevelFilter;

    fn is_enabled(&self, level: Level, target: &str) -> bool;

    fn current_request(&self) -> Option<RequestId>;

    fn log(&self, event: LogEvent);

    fn export(&self, span: SpanData);
}

pub struct Logger<S>(pub S);

impl<S: LogSink> Logger<S> {
    /// A span keeps its request when it is entered on a task or a thread that has none.
    fn request(&self, span: Option<&Span>) -> Option<RequestId> {
        self.0.current_request().or_else(|| span?.request.clone())
    }

    fn send(&self, event: LogEvent, span: Option<Arc<Span>>) {
        let mut event = event.about(self.request(span.as_deref()).as_ref());
        if let Some(span) = span {
            (event.spans, event.trace) = (span.scope(), span.context().or(event.trace));
        }
        self.0.log(event);
    }
}

fn parent(explicit: Option<&Id>, is_contextual: bool) -> Option<Arc<Span>> {
    if is_contextual { Span::current() } else { Span::find(explicit?.into_u64()) }
}

fn level_of(metadata: &Metadata<'_>) -> Level {
    match *metadata.level() {
        tracing_core::Level::ERROR => Level::Error,
        tracing_core::Level::WARN => Level::Warn,
        tracing_core::Level::INFO => Level::Info,
        tracing_core::Level::DEBUG => Level::Debug,
        _ => Level::Trace,
    }
}

impl<S: LogSink> Subscriber for Logger<S> {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // Both crates give their levels the same names.
        self.0.max_level().max(SPAN_LEVEL.to_level_filter()).as_str().parse().ok()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let level = level_of(metadata);
        (metadata.is_span() && level <= SPAN_LEVEL) || self.0.is_enabled(level, metadata.target())
    }

    fn event(&self, event: &Event<'_>) {
        let (metadata, mut fields) = (event.metadata(), FieldList::default());
        event.record(&mut fields);
        // `tracing-log` adds these to a record of `log`'s that it passes on.
        let target = fields.take_text("log.target").unwrap_or_else(|| metadata.target().into());
        fields
            .0
            .retain(|(name, _)| !matches!(&**name, "log.module_path" | "log.file" | "log.line"));
        let message = fields.take_text("message").unwrap_or_default();
        let copy = LogEvent { message, fields, ..LogEvent::new(level_of(metadata), &target, "") };
        self.send(copy, parent(event.parent(), event.is_contextual()));
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let (parent, mut fields) =
            (parent(span.parent(), span.is_contextual()), Default::default());
        span.record(&mut fields as &mut FieldList);
        let request = self.request(parent.as_deref());
        Id::from_u64(Span::open(span.metadata(), fields, parent.as_deref(), request))
    }

    fn record(&self, id: &Id, values: &Record<'_>) {
        // Formatted before the lock is taken, since a value's `Debug` may log.
        let mut added = FieldList::default();
        values.record(&mut added);
        if let Some(span) = Span::find(id.into_u64()) {
            added.0.into_iter().for_each(|(name, value)| span.fields().set(&name, value));
        }
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, id: &Id) {
        Span::enter(id.into_u64());
    }

    fn exit(&self, id: &Id) {
        Span::exit(id.into_u64());
    }

    fn current_span(&self) -> Current {
        let known = |span: Arc<Span>| Current::new(Id::from_u64(span.id), span.metadata);
        Span::current().map_or_else(Current::none, known)
    }

    fn clone_span(&self, id: &Id) -> Id {
        Span::add_handle(id.into_u64());
        id.clone()
    }

    fn try_close(&self, id: Id) -> bool {
        let Some(closed) = Span::drop_handle(id.into_u64()) else { return false };
        if let Some(finished) = closed.finish() {
            self.0.export(finished);
        }
        true
    }
}

impl<S: LogSink> log::Log for Logger<S> {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        self.0.is_enabled(metadata.level(), metadata.target())
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.0.is_enabled(record.level(), record.target()) {
            let mut event = LogEvent::new(record.level(), record.target(), record.args());
            let _ = record.key_values().visit(&mut event.fields);
            self.send(event, Span::current());
        }
    }

    fn flush(&self) {}
}

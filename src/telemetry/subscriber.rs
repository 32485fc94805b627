//! Collects the process's events and spans: its own, and those that apps' libraries hand over.

use std::sync::OnceLock;

use log::{Level, LevelFilter};
use parking_lot::RwLock;

use super::levels::Levels;
use crate::api::RequestId;
use crate::api::fault::OneLine;
use crate::api::logging::{LogEvent, LogSink, Logger, SpanData, current_app};

/// What the process reports. The server writes it out, and an isolated app sends it to the server.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Report {
    Event(LogEvent),
    Span(SpanData),
}

struct Subscription {
    handler: Box<dyn Fn(Report) + Send + Sync>,
    /// False where an embedding program has set its own, whose level is not ours to change.
    has_logger: bool,
}

static SUBSCRIPTION: OnceLock<Subscription> = OnceLock::new();
static LEVELS: RwLock<Levels> = RwLock::new(Levels::DEFAULT);

/// Passes every report to `handler`. Only the first call counts.
///
/// Where the program has a subscriber of its own, events go there instead.
pub fn subscribe(handler: impl Fn(Report) + Send + Sync + 'static) {
    SUBSCRIPTION.get_or_init(|| {
        let has_subscriber = tracing::subscriber::set_global_default(Logger(ProcessSink)).is_ok();
        let has_logger = has_subscriber && log::set_logger(&Logger(ProcessSink)).is_ok();
        Subscription { handler: Box::new(handler), has_logger }
    });
}

/// Drops later events that `levels` leaves out.
pub fn set_log_levels(levels: Levels) {
    let max = levels.max();
    *LEVELS.write() = levels;
    tracing::callsite::rebuild_interest_cache();
    if SUBSCRIPTION.get().is_some_and(|subscription| subscription.has_logger) {
        log::set_max_level(max);
    }
}

fn own_subscription() -> Option<&'static Subscription> {
    SUBSCRIPTION.get().filter(|subscription| subscription.has_logger)
}

/// Whether an event of an app's library is wanted.
pub fn is_app_event_enabled(level: Level, target: &str, app: &str) -> bool {
    match own_subscription() {
        Some(_) => level <= LEVELS.read().of(target, Some(app)),
        None => log::log_enabled!(target: target, level),
    }
}

/// Logs an event of an app's library. A program's own logger gets it as text.
pub fn log_app_event(event: LogEvent) {
    match own_subscription() {
        Some(subscription) => (subscription.handler)(Report::Event(event)),
        None => {
            let level = event.level.parse().unwrap_or(Level::Info);
            let app = event.app.as_deref().unwrap_or_default();
            log::log!(target: &event.target, level, "{}: {}", OneLine(app), OneLine(event.text()));
        }
    }
}

/// Hands over a span that has ended.
pub fn report_span(span: SpanData) {
    if let Some(subscription) = SUBSCRIPTION.get() {
        (subscription.handler)(Report::Span(span));
    }
}

struct ProcessSink;

impl LogSink for ProcessSink {
    fn max_level(&self) -> LevelFilter {
        LEVELS.read().max()
    }

    fn is_enabled(&self, level: Level, target: &str) -> bool {
        level <= LEVELS.read().of(target, current_app().as_deref())
    }

    fn current_request(&self) -> Option<RequestId> {
        RequestId::current()
    }

    fn log(&self, event: LogEvent) {
        if let Some(subscription) = SUBSCRIPTION.get() {
            let app = current_app().as_deref().map(String::from);
            (subscription.handler)(Report::Event(LogEvent { app, ..event }));
        }
    }

    fn export(&self, span: SpanData) {
        report_span(span);
    }
}

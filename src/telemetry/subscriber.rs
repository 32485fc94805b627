//! Turns each `tracing` event and each record of the `log` crate into a [`LogEvent`].
//!
//! There is one subscriber per process. The server's writes to the server log, and an isolated
//! app's sends to the server.

use parking_lot::RwLock;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// The most bytes kept of one message or field.
const MAX_VALUE_BYTES: usize = 64 << 10;

static LEVEL: RwLock<LevelFilter> = RwLock::new(LevelFilter::INFO);
/// False where an embedding program has a subscriber or logger, whose level is not ours to set.
static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);

/// Passes every event to `handler`, unless the process has a subscriber already.
pub fn subscribe(handler: impl Fn(LogEvent) + Send + Sync + 'static) {
    if tracing_subscriber::registry().with(Handler(Box::new(handler))).try_init().is_ok() {
        IS_SUBSCRIBED.store(true, Relaxed);
    }
}

/// Drops later events that are less severe than `level`.
pub fn set_log_level(level: log::LevelFilter) {
    // Both crates give their levels the same names.
    *LEVEL.write() = level.as_str().parse().unwrap_or(LevelFilter::INFO);
    tracing::callsite::rebuild_interest_cache();
    if IS_SUBSCRIBED.load(Relaxed) {
        log::set_max_level(level);
    }
}

struct Handler(Box<dyn Fn(LogEvent) + Send + Sync>);

impl<S: Subscriber> Layer<S> for Handler {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && *metadata.level() <= *LEVEL.read()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(*LEVEL.read())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, target) = (event.metadata().level().as_str(), event.metadata().target());
        let mut copy =
            LogEvent { level: level.into(), target: target.into(), ..LogEvent::default() };
        event.record(&mut copy);
        (self.0)(copy);
    }
}

/// One event, as text that is not escaped yet.
#[derive(Default, Serialize, Deserialize)]
pub struct LogEvent {
    /// Such as `INFO`.
    pub(super) level: String,
    pub(super) target: String,
    pub(super) message: String,
    pub(super) fields: Vec<(String, String)>,
}

impl Visit for LogEvent {
    fn record_str(&mut self, field: &Field, value: &str) {
        let kept = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let value = if kept.len() < value.len() { format!("{kept}...") } else { kept.into() };
        match field.name() {
            "message" => self.message = value,
            "log.target" => self.target = value,
            "log.module_path" | "log.file" | "log.line" => {}
            name => self.fields.push((name.into(), value)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut text = String::new();
        // A value that fails to format is logged as far as it got.
        _ = write!(text, "{value:?}");
        self.record_str(field, &text);
    }
}

//! Carries a child's log to the server's, with each line's own level and target.
//!
//! A line is sent before the call that logged it returns, so a crash loses none. The thread that
//! takes it does nothing else, and never waits for a disk.

use parking_lot::Mutex;
use std::fmt::{self, Write};
use std::io;

use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::{Call, Folder, Line};

/// One line of a child's log.
#[derive(Serialize, Deserialize)]
pub struct LogLine {
    level: String,
    target: String,
    message: String,
}

impl LogLine {
    /// Writes it to this process's log.
    pub(super) fn log(&self) {
        log::log!(target: &self.target, level_named(&self.level), "{}", self.message);
    }
}

/// Sends all that this process logs to the server.
pub fn forward_log(folder: &Folder) -> io::Result<()> {
    let forwarder = Forwarder(Mutex::new(Line::open(folder)?));
    tracing_subscriber::registry().with(forwarder).try_init().map_err(io::Error::other)
}

/// Sends no line that the server, logging at `level`, would drop.
pub fn set_log_level(level: &str) {
    log::set_max_level(level.parse().unwrap_or(log::LevelFilter::Info));
}

/// `tracing` and `log` give their levels the same names.
fn level_named(name: &str) -> log::Level {
    name.parse().unwrap_or(log::Level::Error)
}

struct Forwarder(Mutex<Line>);

impl<S: Subscriber> Layer<S> for Forwarder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        // A reload may change the level.
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && level_named(metadata.level().as_str()) <= log::max_level()
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, target) = (event.metadata().level().as_str(), event.metadata().target());
        let mut line =
            LogLine { level: level.into(), target: target.into(), message: String::new() };
        event.record(&mut line);
        // This fails only if the server is gone, and then so is its log.
        let _ = self.0.lock().send(&Call::Log(line), &[]);
    }
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "log.target" => self.target = value.into(),
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name if name.starts_with("log.") => Ok(()),
            name => write!(self.message, " {name}={value:?}"),
        };
    }
}

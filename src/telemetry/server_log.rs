//! The server log, of which a process has one.
//!
//! Each `tracing` event and each record of the `log` crate becomes a [`LogEvent`]. The server escapes
//! it into exactly one line, and an isolated app sends it to the server. No caller waits for the disk.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use log::LevelFilter;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata, Subscriber, level_filters};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::output::Destination;
use super::writer::LogWriter;
use super::{escape, streams};
use crate::api::fault::OneLine;
use crate::config::{self, Table, redact};
use crate::sys;

/// The most bytes kept of one message or field.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// How long an abort waits for its own last words to be logged.
const ABORT_DELAY: Duration = Duration::from_millis(300);
const LEVELS: [(&str, LevelFilter); 6] = [
    ("off", LevelFilter::Off),
    ("error", LevelFilter::Error),
    ("warn", LevelFilter::Warn),
    ("info", LevelFilter::Info),
    ("debug", LevelFilter::Debug),
    ("trace", LevelFilter::Trace),
];

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    level: LevelFilter,
    format: Format,
    destination: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Text,
    ColouredText,
    Json,
}

impl LogConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let formats = [("text", Format::Text), ("json", Format::Json)];
        Ok(Self {
            level: table.choice("level", &LEVELS)?.unwrap_or(LevelFilter::Info),
            format: table.choice("format", &formats)?.unwrap_or(Format::Text),
            destination: Destination::read(table)?,
        })
    }
}

/// Flush it before the process ends.
pub static SERVER_LOG: LazyLock<LogWriter> =
    LazyLock::new(|| LogWriter::new("server log", Duration::ZERO));
static FORMAT: Mutex<Format> = Mutex::new(Format::Text);
static LEVEL: RwLock<level_filters::LevelFilter> = RwLock::new(level_filters::LevelFilter::INFO);
/// False where an embedding program has a subscriber or logger, whose level is not ours to set.
static IS_SUBSCRIBED: AtomicBool = AtomicBool::new(false);

/// Starts the server log, or changes its settings. If the file cannot be opened, nothing changes.
///
/// Where the program has a subscriber of its own, events go there and the settings have no effect.
pub fn install_log(config: &LogConfig) -> config::Result<()> {
    static SUBSCRIBE: Once = Once::new();
    let output = SERVER_LOG.open(&config.destination, std::io::stderr())?;
    let has_colour = output.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    SERVER_LOG.redirect(Some(output));
    SUBSCRIBE.call_once(|| subscribe(write_log));
    *FORMAT.lock() = match config.format {
        Format::Text if has_colour => Format::ColouredText,
        format => format,
    };
    set_log_level(config.level);
    Ok(())
}

/// Sends the process's panics and whatever it prints to the server log, whatever its level, so that
/// no thread waits for a standard stream. The log is on standard error until it is installed.
pub fn capture_output() -> std::io::Result<()> {
    extern "C" fn flush() {
        streams::flush();
        SERVER_LOG.flush();
    }
    let stderr = SERVER_LOG.open(&Destination::default(), std::io::stderr());
    SERVER_LOG.redirect(Some(stderr.map_err(std::io::Error::other)?));
    sys::at_exit(flush);
    sys::delay_abort(ABORT_DELAY)?;
    std::panic::set_hook(Box::new(|panic| {
        let mut text = format!("thread {} {panic}", std::thread::current().name().unwrap_or("?"));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            text += &format!("\n{backtrace}");
        }
        write_log(LogEvent::new("ERROR", "panic", &text));
    }));
    streams::capture(|stream, line| write_log(LogEvent::new("INFO", stream, line)))
}

/// Writes an event to the server log, whatever its level, and without the settings' secrets.
pub fn write_log(mut event: LogEvent) {
    for text in event.fields.iter_mut().map(|(_, value)| value).chain([&mut event.message]) {
        *text = redact(text);
    }
    let time = format!("{:.3}", jiff::Timestamp::now());
    let format = *FORMAT.lock();
    let line = match format {
        Format::Json => json_line(&time, &event),
        _ => text_line(&time, &event, format == Format::ColouredText).into(),
    };
    SERVER_LOG.push(&line);
}

/// Passes every event to `handler`, unless the process has a subscriber already.
pub fn subscribe(handler: impl Fn(LogEvent) + Send + Sync + 'static) {
    if tracing_subscriber::registry().with(Handler(Box::new(handler))).try_init().is_ok() {
        IS_SUBSCRIBED.store(true, Relaxed);
    }
}

/// Drops later events that are less severe than `level`.
pub fn set_log_level(level: LevelFilter) {
    // Both crates give their levels the same names.
    *LEVEL.write() = level.as_str().parse().unwrap_or(level_filters::LevelFilter::INFO);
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

    fn max_level_hint(&self) -> Option<level_filters::LevelFilter> {
        Some(*LEVEL.read())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, target) = (event.metadata().level().as_str(), event.metadata().target());
        let mut copy = LogEvent::new(level, target, "");
        event.record(&mut copy);
        (self.0)(copy);
    }
}

/// One event, as text that is not escaped yet.
#[derive(Default, Serialize, Deserialize)]
pub struct LogEvent {
    /// Such as `INFO`.
    level: String,
    target: String,
    message: String,
    fields: Vec<(String, String)>,
}

impl LogEvent {
    fn new(level: &str, target: &str, message: &str) -> Self {
        let (level, target, message) = (level.into(), target.into(), shortened(message));
        Self { level, target, message, fields: Vec::new() }
    }
}

fn shortened(value: &str) -> String {
    let kept = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
    if kept.len() < value.len() { format!("{kept}...") } else { kept.into() }
}

impl Visit for LogEvent {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = shortened(value);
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

fn text_line(time: &str, event: &LogEvent, has_colour: bool) -> String {
    let LogEvent { level, target, message, fields } = event;
    let mut text = format!("{level:5} {target}: {message}");
    for (name, value) in fields {
        if value.is_empty() || value.contains([' ', '"', '=']) {
            text += &format!(" {name}={value:?}");
        } else {
            text += &format!(" {name}={value}");
        }
    }
    if !has_colour {
        return format!("{time} {}\n", OneLine(text));
    }
    let colour = match level.as_str() {
        "ERROR" => 31,
        "WARN" => 33,
        "INFO" => 32,
        _ => 2,
    };
    let (level, rest) = text.split_at(level.len());
    format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{}\x1b[0m{}\n", OneLine(level), OneLine(rest))
}

fn json_line(time: &str, event: &LogEvent) -> Vec<u8> {
    let LogEvent { level, target, message, fields } = event;
    let mut line = Vec::new();
    let fixed = [("time", time), ("level", level), ("target", target), ("message", message)];
    open_object(&mut line, &fixed);
    if !fields.is_empty() {
        line.extend(b",\"fields\":");
        open_object(&mut line, fields);
        line.push(b'}');
    }
    line.extend(b"}\n");
    line
}

/// Writes a JSON object of strings, without its closing brace.
fn open_object(line: &mut Vec<u8>, members: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) {
    for (index, (name, value)) in members.iter().enumerate() {
        line.extend(if index == 0 { b"{\"" } else { b",\"" });
        escape::characters(line, name.as_ref());
        line.extend(b"\":\"");
        escape::characters(line, value.as_ref());
        line.push(b'"');
    }
}

//! The server log: one line for each `tracing` event and each record of the `log` crate.
//!
//! There is one per process. It gives way to a subscriber or logger that an embedding program set
//! first. Whatever an event holds, it becomes exactly one line, and no caller waits for the disk.

use parking_lot::Mutex;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::destination::Destination;
use super::escape;
use super::output::Stream;
use super::sink::Sink;
use crate::config::{self, Table};

/// The most bytes kept of one message or field.
const LONGEST_VALUE: usize = 64 << 10;

const LEVELS: [(&str, (LevelFilter, log::LevelFilter)); 6] = [
    ("off", (LevelFilter::OFF, log::LevelFilter::Off)),
    ("error", (LevelFilter::ERROR, log::LevelFilter::Error)),
    ("warn", (LevelFilter::WARN, log::LevelFilter::Warn)),
    ("info", INFO),
    ("debug", (LevelFilter::DEBUG, log::LevelFilter::Debug)),
    ("trace", (LevelFilter::TRACE, log::LevelFilter::Trace)),
];
const INFO: (LevelFilter, log::LevelFilter) = (LevelFilter::INFO, log::LevelFilter::Info);

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// As `tracing` and `log` each name it.
    level: (LevelFilter, log::LevelFilter),
    json: bool,
    destination: Destination,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { level: INFO, json: false, destination: Destination::default() }
    }
}

impl LogConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        Ok(Self {
            level: table.choice("level", &LEVELS)?.unwrap_or(INFO),
            json: table.choice("format", &[("text", false), ("json", true)])?.unwrap_or(false),
            destination: Destination::read(table)?,
        })
    }
}

struct ServerLog {
    sink: Sink,
    style: ArcSwap<Style>,
    receives_log_crate: AtomicBool,
}

struct Style {
    level: LevelFilter,
    json: bool,
    colour: bool,
}

static LOG: OnceLock<ServerLog> = OnceLock::new();

/// Starts the server log, or changes its settings. If the file cannot be opened, nothing changes.
///
/// Where the program has a subscriber of its own, events go there and the settings have no effect.
pub fn install_log(settings: &LogConfig) -> config::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _one_at_a_time = INSTALLING.lock();
    let LogConfig { level: (level, log_level), json, ref destination } = *settings;
    let output = destination.open(Stream::Error)?;
    let colour = output.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let style = Arc::new(Style { level, json, colour });
    if let Some(log) = LOG.get() {
        log.sink.redirect(Some(output));
        log.style.store(style);
        tracing::callsite::rebuild_interest_cache();
        if log.receives_log_crate.load(Relaxed) {
            log::set_max_level(log_level);
        }
        return Ok(());
    }
    let sink = Sink::start("server log", Duration::ZERO);
    let sink = sink.map_err(|error| destination.no_writer(&error))?;
    sink.redirect(Some(output));
    let log = LOG.get_or_init(|| ServerLog {
        sink,
        style: style.into(),
        receives_log_crate: false.into(),
    });
    let installed = tracing_subscriber::registry().with(log).try_init();
    log.receives_log_crate.store(installed.is_ok(), Relaxed);
    Ok(())
}

/// Sends later lines to whichever file now has the server log's name.
pub fn reopen_log() {
    LOG.get().inspect(|log| log.sink.reopen());
}

/// Waits up to two seconds for what was logged to be written. Call it before the process ends.
pub fn flush_log() {
    LOG.get().inspect(|log| log.sink.flush());
}

/// How many lines of the server log a full or slow disk has cost.
pub fn lost_log_lines() -> u64 {
    LOG.get().map_or(0, |log| log.sink.lost_lines())
}

impl<S: Subscriber> Layer<S> for &'static ServerLog {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_event() && *metadata.level() <= self.style.load().level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.style.load().level)
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry {
            time: format!("{:.3}", jiff::Timestamp::now()),
            level: *event.metadata().level(),
            target: event.metadata().target().into(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut entry);
        let style = self.style.load();
        self.sink.push(&if style.json { entry.json() } else { entry.text(style.colour) });
    }
}

struct Entry {
    time: String,
    level: Level,
    target: String,
    message: String,
    fields: Vec<(&'static str, String)>,
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        let kept = &value[..value.floor_char_boundary(LONGEST_VALUE)];
        let value = if kept.len() < value.len() { format!("{kept}...") } else { kept.into() };
        match field.name() {
            "message" => self.message = value,
            "log.target" => self.target = value,
            "log.module_path" | "log.file" | "log.line" => {}
            name => self.fields.push((name, value)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let mut text = String::new();
        // A value that fails to format is logged as far as it got.
        _ = write!(text, "{value:?}");
        self.record_str(field, &text);
    }
}

impl Entry {
    fn text(&self, colour: bool) -> Vec<u8> {
        let Self { time, level, .. } = self;
        let code = match *level {
            Level::ERROR => 31,
            Level::WARN => 33,
            Level::INFO => 32,
            _ => 2,
        };
        let mut line = match colour {
            true => format!("\x1b[2m{time}\x1b[0m \x1b[{code}m{level:5}\x1b[0m "),
            false => format!("{time} {level:5} "),
        };
        push_on_one_line(&mut line, &self.target);
        line.push_str(": ");
        push_on_one_line(&mut line, &self.message);
        for (name, value) in &self.fields {
            line.extend([" ", name, "="]);
            if value.is_empty() || value.contains([' ', '"', '=']) {
                line.push_str(&format!("{value:?}"));
            } else {
                push_on_one_line(&mut line, value);
            }
        }
        line.push('\n');
        line.into()
    }

    fn json(&self) -> Vec<u8> {
        let members = |line: &mut Vec<u8>, members: &mut dyn Iterator<Item = (&str, &str)>| {
            for (index, (name, value)) in members.enumerate() {
                line.extend(if index == 0 { b"{\"" } else { b",\"" });
                escape::characters(line, name.as_bytes());
                line.extend(b"\":\"");
                escape::characters(line, value.as_bytes());
                line.push(b'"');
            }
        };
        let mut line = Vec::new();
        let values = [&self.time, self.level.as_str(), &self.target, &self.message];
        members(&mut line, &mut ["time", "level", "target", "message"].into_iter().zip(values));
        if !self.fields.is_empty() {
            line.extend(b",\"fields\":");
            members(&mut line, &mut self.fields.iter().map(|(name, value)| (*name, &**value)));
            line.push(b'}');
        }
        line.extend(b"}\n");
        line
    }
}

/// Escapes whatever could end the line, drive a terminal or reorder what it shows.
fn push_on_one_line(line: &mut String, text: &str) {
    for letter in text.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
}

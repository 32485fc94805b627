//! The server log, of which a process has one.
//!
//! Whatever an event holds, it is escaped here into exactly one line. No caller waits for the disk.

use parking_lot::Mutex;
use std::sync::OnceLock;
use std::time::Duration;

use log::LevelFilter;

use super::escape;
use super::output::{Destination, Stream};
use super::subscriber::{LogEvent, set_log_level, subscribe};
use super::writer::LogWriter;
use crate::api::fault::OneLine;
use crate::config::{self, Table};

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

static WRITER: OnceLock<LogWriter> = OnceLock::new();
static FORMAT: Mutex<Format> = Mutex::new(Format::Text);

/// Starts the server log, or changes its settings. If the file cannot be opened, nothing changes.
///
/// Where the program has a subscriber of its own, events go there and the settings have no effect.
pub fn install_log(config: &LogConfig) -> config::Result<()> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _guard = INSTALLING.lock();
    let output = config.destination.open(Stream::Stderr)?;
    let has_colour = output.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match WRITER.get() {
        Some(writer) => writer.redirect(Some(output)),
        None => {
            let writer = LogWriter::start("server log", Duration::ZERO);
            let writer = writer.map_err(|error| config.destination.start_error(&error))?;
            WRITER.get_or_init(|| writer).redirect(Some(output));
            subscribe(write_log);
        }
    }
    *FORMAT.lock() = match config.format {
        Format::Text if has_colour => Format::ColouredText,
        format => format,
    };
    set_log_level(config.level);
    Ok(())
}

/// Writes an event to the server log, whatever its level.
pub fn write_log(event: LogEvent) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let format = *FORMAT.lock();
    let line = match format {
        Format::Json => json_line(&time, &event),
        _ => text_line(&time, &event, format == Format::ColouredText).into(),
    };
    WRITER.get().inspect(|writer| writer.push(&line));
}

/// Sends later lines to whichever file now has the server log's name.
pub fn reopen_log() {
    WRITER.get().inspect(|writer| writer.reopen());
}

/// Waits up to two seconds for what was logged to be written. Call it before the process ends.
pub fn flush_log() {
    WRITER.get().inspect(|writer| writer.flush());
}

/// How many lines of the server log were lost to a full or slow disk.
pub fn lost_log_lines() -> u64 {
    WRITER.get().map_or(0, LogWriter::lost_lines)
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

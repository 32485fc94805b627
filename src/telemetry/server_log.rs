//! The server log, of which a process has one.
//!
//! Each `tracing` event and each record of the `log` crate becomes a [`LogEvent`]. The server escapes
//! it into one line, which only a stack may follow, and an isolated app sends it to the server. No
//! caller waits for the disk.

use std::sync::LazyLock;
use std::time::Duration;

use log::Level;
use parking_lot::Mutex;
use serde_json::Value;

use super::exporter::SPAN_EXPORTER;
use super::levels::Levels;
use super::otlp::encode_span;
use super::output::Destination;
use super::subscriber::{Report, set_log_levels, subscribe};
use super::writer::LogWriter;
use super::{escape, streams};
use crate::api::RequestId;
use crate::api::backtrace::{CAPTURE, panic_frames, split_frames};
use crate::api::fault::OneLine;
use crate::api::logging::{FieldList, LogEvent};
use crate::config::{self, Table, redact};
use crate::sys;

/// How long an abort waits for its own last words to be logged.
const ABORT_DELAY: Duration = Duration::from_millis(300);
/// The field that the text format writes below its event.
const STACK_FIELD: &str = "stack";

/// The `[log]` section.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub levels: Levels,
    /// Whether every reply has `X-Request-Id`, and not only a 5xx.
    pub request_id_header: bool,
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
            levels: table.get_or("level", Levels::DEFAULT)?,
            request_id_header: table.get_or("request_id_header", false)?,
            format: table.choice("format", &formats)?.unwrap_or(Format::Text),
            destination: Destination::read(table)?,
        })
    }
}

/// Flush it before the process ends.
pub static SERVER_LOG: LazyLock<LogWriter> =
    LazyLock::new(|| LogWriter::new("server log", Duration::ZERO));
static FORMAT: Mutex<Format> = Mutex::new(Format::Text);

/// Starts the server log, or changes its settings. If the file cannot be opened, nothing changes.
///
/// Where the program has a subscriber of its own, events go there and the settings have no effect.
pub fn install_log(config: &LogConfig) -> config::Result<()> {
    let output = SERVER_LOG.open(&config.destination, std::io::stderr())?;
    let has_colour = output.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    SERVER_LOG.redirect(Some(output));
    subscribe(write_report);
    *FORMAT.lock() = match config.format {
        Format::Text if has_colour => Format::ColouredText,
        format => format,
    };
    set_log_levels(config.levels.clone());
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
    CAPTURE.get_or_init(|| sys::stack::describe_own_stack);
    std::panic::set_hook(Box::new(|panic| {
        let name = std::thread::current().name().unwrap_or("?").to_owned();
        let text = format!("thread {name} {panic}{}", panic_frames());
        let (message, frames) = split_frames(&text);
        let mut event = LogEvent::new(Level::Error, "panic", message);
        event.fields.0.extend(frames.map(|frames| (STACK_FIELD.into(), frames.into())));
        write_log(event.about(RequestId::current().as_ref()));
    }));
    streams::capture(|stream, line| write_log(LogEvent::new(Level::Info, stream, line)))
}

/// Writes out what this process or a child has reported.
pub fn write_report(report: Report) {
    match report {
        Report::Event(event) => write_log(event),
        Report::Span(span) => SPAN_EXPORTER.push(&encode_span(&span, None)),
    }
}

/// Writes an event to the server log, whatever its level, and without the settings' secrets.
fn write_log(mut event: LogEvent) {
    event.message = redact(&event.message);
    let of_spans = event.spans.iter_mut().flat_map(|(_, fields)| &mut fields.0);
    for (_, value) in event.fields.0.iter_mut().chain(of_spans) {
        if let Value::String(text) = value {
            *text = redact(text);
        }
    }
    let format = *FORMAT.lock();
    let line = match format {
        Format::Json => {
            // The server names the app that it speaks of in a field. A reader filters on one member.
            let is_app = |(name, _): &mut (_, Value)| *name == "app";
            if event.app.is_none()
                && let Some((_, app)) = event.fields.0.extract_if(.., is_app).next()
            {
                event.app = app.as_str().map(Into::into);
            }
            json_line(&event)
        }
        _ => {
            let stack = take_stack(&mut event);
            (text_line(&event, format == Format::ColouredText) + &stack).into()
        }
    };
    SERVER_LOG.push(&line);
}

/// Text for a standard stream. Beside a JSON log, each of its lines becomes an event of `target`.
pub fn in_log_format(target: &str, text: String) -> String {
    if *FORMAT.lock() != Format::Json {
        return text;
    }
    let events = text.lines().map(|line| LogEvent::new(Level::Info, target, line.trim_start()));
    String::from_utf8_lossy(&Vec::from_iter(events.flat_map(|event| json_line(&event)))).into()
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// What the server knows of an event, as opposed to its own fields.
fn context(event: &LogEvent) -> FieldList {
    let known = [
        ("app", event.app.clone()),
        ("request_id", event.request_id.clone()),
        ("trace_id", event.trace.map(|trace| format!("{:032x}", trace.trace_id))),
        ("span_id", event.trace.map(|trace| format!("{:016x}", trace.span_id))),
    ];
    let known = known.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into())));
    FieldList(known.collect())
}

/// The lines of an event's stack. Each is indented, so none can pass for an event.
fn take_stack(event: &mut LogEvent) -> String {
    let is_stack = |(name, value): &mut (_, Value)| *name == STACK_FIELD && value.is_string();
    let stacks: Vec<_> = event.fields.0.extract_if(.., is_stack).collect();
    let lines = stacks.iter().filter_map(|(_, value)| value.as_str()).flat_map(str::lines);
    lines.map(|line| format!("    {}\n", OneLine(line))).collect()
}

fn text_line(event: &LogEvent, has_colour: bool) -> String {
    let (LogEvent { level, target, .. }, time) = (event, now());
    let text = format!("{level:5} {target}: {}{}", event.text(), context(event));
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

fn json_line(event: &LogEvent) -> Vec<u8> {
    let (LogEvent { level, target, message, fields, spans, .. }, time) = (event, now());
    let (mut line, context) = (Vec::new(), context(event));
    let fixed = [("time", &time), ("level", level), ("target", target), ("message", message)];
    let fixed = fixed.into_iter().map(|(name, value)| (name, value.clone()));
    open_object(&mut line, fixed.chain(context.texts()));
    add_fields(&mut line, fields);
    for (index, (name, fields)) in spans.iter().enumerate() {
        line.extend(if index == 0 { &b",\"spans\":["[..] } else { b"," });
        open_object(&mut line, [("name", name.clone())].into_iter());
        add_fields(&mut line, fields);
        line.push(b'}');
    }
    line.extend(if spans.is_empty() { &b"}\n"[..] } else { b"]}\n" });
    line
}

fn add_fields(line: &mut Vec<u8>, fields: &FieldList) {
    if !fields.0.is_empty() {
        line.extend(b",\"fields\":");
        open_object(line, fields.texts());
        line.push(b'}');
    }
}

/// Writes a JSON object of strings, without its closing brace.
fn open_object<'a>(line: &mut Vec<u8>, members: impl Iterator<Item = (&'a str, String)>) {
    for (index, (name, value)) in members.enumerate() {
        line.extend(if index == 0 { b"{\"" } else { b",\"" });
        escape::characters(line, name.as_ref());
        line.extend(b"\":\"");
        escape::characters(line, value.as_ref());
        line.push(b'"');
    }
}

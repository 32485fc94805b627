//! An event and a finished span, as they cross the ABI and an isolated app's socket.
//!
//! They cross as JSON. Released libraries write these names, so they never change.

use std::fmt::{self, Write};
use std::time::SystemTime;

use log::{Level, kv};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing_core::field::{Field, Visit};

use crate::api::request_id::{RequestId, TraceContext};

/// The most bytes kept of one message or field.
const MAX_VALUE_BYTES: usize = 64 << 10;

/// One event, as text that is not escaped yet.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LogEvent {
    /// Such as `INFO`.
    pub level: String,
    pub target: String,
    pub message: String,
    pub fields: FieldList,
    /// The names and fields of the spans that it happened in, outermost first.
    pub spans: Vec<(String, FieldList)>,
    pub app: Option<String>,
    pub request_id: Option<String>,
    pub trace: Option<TraceContext>,
}

impl LogEvent {
    pub fn new(level: Level, target: &str, message: impl fmt::Display) -> Self {
        let (level, target) = (level.as_str().into(), target.into());
        Self { level, target, message: shortened(format_args!("{message}")), ..Self::default() }
    }

    pub fn about(self, request: Option<&RequestId>) -> Self {
        let trace = request.and_then(RequestId::trace);
        Self { request_id: request.map(RequestId::to_string), trace, ..self }
    }

    /// The spans, the message and the fields, as `order{id=7}: stock is low item=17`.
    pub fn text(&self) -> String {
        let spans = self.spans.iter().map(|(name, fields)| match fields.to_string().trim_start() {
            "" => format!("{name}: "),
            fields => format!("{name}{{{fields}}}: "),
        });
        format!("{}{}{}", String::from_iter(spans), self.message, self.fields)
    }
}

/// A span that has ended.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SpanData {
    pub name: String,
    pub context: TraceContext,
    /// Zero for the root of a trace.
    pub parent_id: u64,
    /// In [`unix_nanos`].
    pub start: u64,
    pub end: u64,
    pub attributes: FieldList,
}

pub fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

/// Names and values, in order. A value is text, a number or a boolean.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FieldList(pub Vec<(String, Value)>);

impl FieldList {
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => *known = value.into(),
            None => self.0.push((name.into(), value.into())),
        }
    }

    pub(super) fn take_text(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(known, _)| known == name)?;
        Some(text_of(&self.0.remove(index).1))
    }

    /// Each name, and its value as text.
    pub fn texts(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().map(|(name, value)| (&**name, text_of(value)))
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Each as ` name=value`.
impl fmt::Display for FieldList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.texts().try_for_each(|(name, value)| {
            if value.is_empty() || value.contains([' ', '"', '=']) {
                write!(f, " {name}={value:?}")
            } else {
                write!(f, " {name}={value}")
            }
        })
    }
}

fn shortened(value: fmt::Arguments<'_>) -> String {
    let mut text = String::new();
    // A value that fails to format is logged as far as it got.
    _ = text.write_fmt(value);
    if text.len() > MAX_VALUE_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_VALUE_BYTES).., "...");
    }
    text
}

impl Visit for FieldList {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), shortened(format_args!("{value}")));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), shortened(format_args!("{value:?}")));
    }
}

impl<'a> kv::VisitSource<'a> for FieldList {
    fn visit_pair(&mut self, key: kv::Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
        self.set(key.as_str(), shortened(format_args!("{value}")));
        Ok(())
    }
}

//! One server-sent event, and its written form.

use std::time::Duration;

use crate::api::{Error, Result};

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
    pub(super) fn written(&self) -> Result<String> {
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

    /// The event that [`written`](Self::written) gave this text for. `None` if it holds none.
    pub(in crate::api) fn read(written: &str) -> Option<Self> {
        let fields = || written.split('\n').filter_map(|line| line.split_once(": "));
        let values =
            |wanted| fields().filter(move |(name, _)| *name == wanted).map(|field| field.1);
        let first = |wanted| values(wanted).next().map(str::to_owned);
        let lines: Vec<_> = values("data").collect();
        let event = Self { data: lines.join("\n"), name: first("event"), id: first("id") };
        (!lines.is_empty()).then_some(event)
    }
}

/// Tells the client how long to wait before it reconnects.
pub(super) fn retry(delay: Duration) -> String {
    format!("retry: {}\n\n", delay.as_millis())
}

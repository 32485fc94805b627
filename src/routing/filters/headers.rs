//! Sets, adds and removes response headers.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::filter::{Filter, FilterBuilder, Phase};
use crate::config::{FromValue, ParseError, Result, Table};
use crate::exchange::Response;

/// Headers that say how the body is sent. A wrong one would corrupt the reply.
const FRAMING: [&str; 7] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug)]
struct HeaderEdits {
    remove: Vec<EditableName>,
    set: HeaderMap,
    add: HeaderMap,
    on_errors: bool,
}

#[derive(Debug)]
struct EditableName(HeaderName);

pub fn read(table: &mut Table, builder: &mut FilterBuilder) -> Result<()> {
    let edits = HeaderEdits {
        remove: table.list("remove")?,
        set: table.section("set", read_headers)?,
        add: table.section("add", read_headers)?,
        on_errors: table.get_or("on_errors", true)?,
    };
    builder.add(Phase::Headers, edits);
    Ok(())
}

impl Filter for HeaderEdits {
    fn on_response(&self, response: &mut Response, _: Option<&HeaderValue>) {
        if !self.on_errors && response.status().as_u16() >= 400 {
            return;
        }
        let headers = response.headers_mut();
        for name in self.remove.iter().map(|EditableName(name)| name).chain(self.set.keys()) {
            headers.remove(name);
        }
        for (name, value) in self.set.iter().chain(&self.add) {
            headers.append(name, value.clone());
        }
    }
}

fn read_headers(table: &mut Table) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    table.each(|table, key| {
        let name = editable(key).map_err(|(problem, fix)| table.error(key, problem, fix))?;
        for value in table.list::<HeaderValue>(key)? {
            headers.append(&name, value);
        }
        Ok(())
    })?;
    Ok(headers)
}

/// The header with this name, or the problem and its fix.
fn editable(name: &str) -> std::result::Result<HeaderName, (&'static str, &'static str)> {
    match HeaderName::try_from(name) {
        Ok(name) if FRAMING.contains(&name.as_str()) => {
            Err(("says how the body is sent, which only the server knows", "remove it"))
        }
        Ok(name) => Ok(name),
        Err(_) => Err(("is not a header's name", "use letters, digits and hyphens")),
    }
}

impl FromValue for EditableName {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        editable(text).map(Self).map_err(|(problem, fix)| ParseError::new(problem, fix))
    }
}

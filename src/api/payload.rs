//! Reads what a request carries into memory: its query, and its body as bytes, text, form or JSON.
//!
//! A body that has been read whole is put back, so a filter and then a handler can both read it.
//! One that was refused goes on failing, so that nobody takes its tail for all of it.

use std::io::ErrorKind;

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;

use super::{Error, Fields, Request, RequestBody, Result};

/// How much of a request an app takes in.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub memory: usize,
    pub fields: usize,
    pub upload: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: 2 << 20, fields: 1000, upload: 1 << 30 }
    }
}

impl Request {
    /// The query as the client wrote it, without its `?`.
    pub fn query_string(&self) -> Option<&str> {
        self.head.query()
    }

    /// The fields of the query, after those of any forward or include.
    pub fn query(&self) -> Fields {
        let added = self.dispatches.iter().rev().map(|dispatch| dispatch.query.as_str());
        // The connector's limit on a target's length bounds the count.
        Fields::decode(added.chain(self.query_string()).map(str::as_bytes), usize::MAX)
    }

    /// The whole body. A 413 past the app's [`memory_limit`](super::App::memory_limit).
    pub fn bytes(&mut self) -> Result<Bytes> {
        let limit = self.limits().memory;
        let too_large = move || Error::too_large("the request body", limit, "bytes");
        if self.declared_length().is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        match gather(&mut self.body, limit)? {
            Some(bytes) => {
                self.body = bytes.clone().into();
                Ok(bytes)
            }
            None => {
                let failure = move || Err(too_large().into_io(ErrorKind::InvalidData));
                self.body = RequestBody::streaming(std::iter::repeat_with(failure));
                Err(too_large())
            }
        }
    }

    /// The whole body as text, without a byte order mark. A 400 if it is not UTF-8.
    pub fn text(&mut self) -> Result<&str> {
        self.bytes()?;
        let text = str::from_utf8(std::io::BufRead::fill_buf(&mut self.body)?);
        let text = text.map_err(|_| Error::bad_request("the request body is not UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    /// The fields of a URL-encoded form. A 415 for another type of body.
    pub fn form(&mut self) -> Result<Fields> {
        self.expect_type("application/x-www-form-urlencoded")?;
        let limit = self.limits().fields;
        let fields = Fields::decode([&*self.bytes()?], limit.saturating_add(1));
        if fields.len() > limit {
            return Err(Error::too_large("the form", limit, "fields"));
        }
        Ok(fields)
    }

    /// The body as JSON. A 415 for another type of body, and a 400 if it does not fit `T`.
    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        let suffix = self.media_type().rsplit_once('+');
        if !suffix.is_some_and(|(_, suffix)| suffix.eq_ignore_ascii_case("json")) {
            self.expect_type("application/json")?;
        }
        serde_json::from_str(self.text()?)
            .map_err(|error| Error::bad_request(format!("the JSON body: {error}")))
    }

    pub(super) fn limits(&self) -> Limits {
        self.running().settings.limits
    }

    pub(super) fn declared_length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    pub(super) fn expect_type(&self, expected: &str) -> Result<()> {
        if self.media_type().eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        let message = format!("the Content-Type must be {expected}");
        Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message))
    }

    fn media_type(&self) -> &str {
        self.header("content-type").and_then(|value| value.split(';').next()).unwrap_or("").trim()
    }
}

/// All that is left of `body`, copied only if it comes in pieces. `None` past the limit.
fn gather(body: &mut RequestBody, limit: usize) -> Result<Option<Bytes>> {
    let first = body.next_piece()?.unwrap_or_default();
    let mut joined = Vec::new();
    while joined.len().max(first.len()) <= limit {
        let Some(piece) = body.next_piece()? else {
            return Ok(Some(if joined.is_empty() { first } else { joined.into() }));
        };
        if joined.is_empty() {
            joined.extend_from_slice(&first);
        }
        joined.extend_from_slice(&piece);
    }
    Ok(None)
}

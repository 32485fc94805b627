//! Builds the target of a redirect or rewrite from the conf file's text and a request's.
//!
//! What comes from the request is data: it is percent-encoded, and cannot add a query, climb a
//! directory or change the host.

use std::fmt::Write;

use http::header::LOCATION;
use http::{HeaderValue, StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Captures;

use crate::config::{self, FromValue, ParseError, Table};
use crate::exchange::{Response, ResponseBody, refuse};

/// What is escaped in decoded text, which is then safe in both a path and a query.
const DATA: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What is escaped in text that is already part of a URL.
const NEVER_IN_URL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');

/// A rule's `to`, in the parts of a URL.
#[derive(Clone, Debug)]
pub struct Target {
    /// The scheme and authority, or nothing.
    pub origin: String,
    path: Template,
    query: Template,
    pub fragment: Option<String>,
}

#[derive(Clone, Debug)]
struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(char),
    Capture(usize),
}

impl Target {
    /// The highest `$N` that it uses.
    pub fn last_capture(&self) -> usize {
        let numbers = self.path.0.iter().chain(&self.query.0).map(|piece| match piece {
            Piece::Capture(number) => *number,
            Piece::Text(_) => 0,
        });
        numbers.max().unwrap_or(0)
    }

    /// The encoded path below `base`. `None` if the captures have made a dot segment.
    pub fn path(&self, base: &str, captures: &Captures) -> Option<String> {
        let base = if self.origin.is_empty() { base } else { "" };
        let rest = self.path.expand(captures);
        // Two slashes at the start of a `Location` would name another host.
        let path = format!("{}/{}", encode_data(base), rest.trim_start_matches('/'));
        (!path.split('/').any(|segment| matches!(segment, "." | ".."))).then_some(path)
    }

    /// The rule's query and then the request's, with the `?`, or nothing.
    pub fn query(&self, captures: &Captures, requested: Option<&str>) -> String {
        let own = self.query.expand(captures);
        let parts = [own, encode_url(requested.unwrap_or_default())];
        let parts = parts.iter().filter(|part| !part.is_empty());
        ["?", "&"].into_iter().zip(parts).flat_map(|(mark, part)| [mark, part]).collect()
    }
}

impl FromValue for Target {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = encode_url(text.trim());
        let (text, fragment) = text.split_once('#').map_or((&*text, None), |(a, b)| (a, Some(b)));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
        let path =
            after_scheme.map_or(text, |rest| &rest[rest.find(['/', '$']).unwrap_or(rest.len())..]);
        let origin = &text[..text.len() - path.len()];
        let is_valid = match origin {
            "" => path.starts_with(['/', '$']) && !path.starts_with("//"),
            origin => origin.parse::<Uri>().is_ok(),
        };
        if !is_valid {
            let fix = r#"write "/new/$1" or, for a redirect, "https://example.com/$1""#;
            return Err(ParseError::new("is not a path or a URL", fix));
        }
        Ok(Self {
            origin: origin.into(),
            path: Template::parse(path)?,
            query: Template::parse(query)?,
            fragment: fragment.map(Into::into),
        })
    }
}

impl Template {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let fix = "write $0 to $9 for a capture, and $$ for a dollar sign";
        let mut letters = text.chars();
        let pieces = std::iter::from_fn(|| {
            Some(match letters.next()? {
                '$' => match letters.next() {
                    Some('$') => Ok(Piece::Text('$')),
                    Some(digit @ '0'..='9') => Ok(Piece::Capture(digit as usize - '0' as usize)),
                    _ => Err(ParseError::new("has a `$` that is not a capture", fix)),
                },
                letter => Ok(Piece::Text(letter)),
            })
        });
        pieces.collect::<Result<_, _>>().map(Self)
    }

    fn expand(&self, captures: &Captures) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(letter) => text.push(*letter),
                Piece::Capture(number) => {
                    let capture = captures.get(*number).map_or("", |capture| capture.as_str());
                    write!(text, "{}", encode_data(capture)).expect("a string takes any text");
                }
            }
        }
        text
    }
}

/// Decoded text, made safe for a path or a query.
pub fn encode_data(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, DATA)
}

/// Part of a URL, with whatever may not appear in one escaped.
pub fn encode_url(text: &str) -> String {
    utf8_percent_encode(text, NEVER_IN_URL).to_string()
}

/// Reads the `status` of a redirect.
pub fn read_status(table: &mut Table, default: StatusCode) -> config::Result<StatusCode> {
    let statuses = [
        ("301", StatusCode::MOVED_PERMANENTLY),
        ("302", StatusCode::FOUND),
        ("303", StatusCode::SEE_OTHER),
        ("307", StatusCode::TEMPORARY_REDIRECT),
        ("308", StatusCode::PERMANENT_REDIRECT),
    ];
    Ok(table.choice("status", &statuses)?.unwrap_or(default))
}

pub fn redirect(status: StatusCode, location: String) -> Response {
    let Ok(location) = HeaderValue::try_from(location) else {
        return refuse(StatusCode::BAD_REQUEST, "this address cannot be redirected");
    };
    let mut reply = empty_reply(status);
    reply.headers_mut().insert(LOCATION, location);
    reply
}

pub fn empty_reply(status: StatusCode) -> Response {
    let mut reply = Response::new(ResponseBody::default());
    *reply.status_mut() = status;
    reply
}

//! Ready-made replies.

use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue, LOCATION};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::{Body, Response, Result};

/// What a `Location` cannot hold as it is. Browsers read a backslash as a slash.
const UNSAFE_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

/// A 200 of plain text.
pub fn text(body: impl Into<Body>) -> Response {
    typed(const { HeaderValue::from_static("text/plain; charset=utf-8") }, body.into())
}

/// A 200 of HTML. Pass what users wrote through [`escape_html`].
pub fn html(body: impl Into<Body>) -> Response {
    typed(const { HeaderValue::from_static("text/html; charset=utf-8") }, body.into())
}

/// A 200 with `value` as JSON.
pub fn json(value: &(impl Serialize + ?Sized)) -> Result<Response> {
    let body = serde_json::to_vec(value)?.into();
    Ok(typed(const { HeaderValue::from_static("application/json") }, body))
}

/// A reply with this status and no body.
pub fn status(status: StatusCode) -> Response {
    Response::default().with_status(status)
}

/// A 303 to any URL. For a path of this app, use [`Request::redirect`](super::Request::redirect).
pub fn redirect(location: &str) -> Response {
    let location = utf8_percent_encode(location, UNSAFE_IN_URL).to_string();
    let location = HeaderValue::try_from(location).expect("only visible ASCII is left");
    let mut response = status(StatusCode::SEE_OTHER);
    response.headers_mut().insert(LOCATION, location);
    response
}

fn typed(content_type: HeaderValue, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// Makes text safe between HTML tags and inside a quoted attribute.
pub fn escape_html(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            other => escaped.push(other),
        }
    }
    escaped
}

/// Changes a reply in passing.
pub trait ResponseExt: Sized {
    /// The reply with this status.
    #[must_use]
    fn with_status(self, status: StatusCode) -> Self;

    /// The reply with this header, in place of any of that name. A 500 if it is not a valid one.
    fn with_header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self>;
}

impl ResponseExt for Response {
    fn with_status(mut self, status: StatusCode) -> Self {
        *self.status_mut() = status;
        self
    }

    fn with_header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        // From a `str`, the `http` crate would take only ASCII.
        let value = HeaderValue::from_bytes(value.as_ref().as_bytes())?;
        self.headers_mut().insert(HeaderName::try_from(name.as_ref())?, value);
        Ok(self)
    }
}

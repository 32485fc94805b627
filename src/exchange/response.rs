//! A response on its way to the connector.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body::{Body, Frame, SizeHint};

use crate::api::{CleanPath, Content, Error};

/// A response. The connector sets its framing headers, and drops the body for HEAD, 204 and 304.
pub type Response = http::Response<ResponseBody>;

/// A body that an I/O thread can poll without blocking.
pub enum ResponseBody {
    /// All of it.
    Full(Bytes),
    /// Still being made. An exact size hint becomes the `Content-Length`, and must count down as
    /// chunks are taken. An error cuts the response short.
    Stream(Pin<Box<dyn Body<Data = Bytes, Error = io::Error> + Send>>),
}

impl ResponseBody {
    /// Boxes a body that is still being made.
    pub fn stream(body: impl Body<Data = Bytes, Error = io::Error> + Send + 'static) -> Self {
        Self::Stream(Box::pin(body))
    }
}

impl Default for ResponseBody {
    fn default() -> Self {
        Self::Full(Bytes::new())
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Full(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Full(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => stream.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Full(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Full(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.size_hint(),
        }
    }
}

/// An extension of a response, for a body whose chunks do not show what it costs `buffer_memory`.
#[derive(Clone, Copy)]
pub enum BodyMemory {
    /// It keeps all of a cached file in memory, even if that is evicted.
    Cached { address: usize, length: usize },
    /// Its large chunks may go to many clients, and their source counts them.
    Shared,
    /// It holds this many bytes more for as long as it lasts.
    State(usize),
}

/// The container's own plain-text response for an error.
pub fn error_response(error: &Error) -> Response {
    error.to_response().map(|body| match body.into_content() {
        Content::Full(text) => ResponseBody::Full(text),
        _ => ResponseBody::default(),
    })
}

/// A refusal with this status, and the reason in plain text.
pub fn refuse(status: StatusCode, reason: impl Into<String>) -> Response {
    error_response(&Error::new(status, reason))
}

/// Sends the client from a folder's path to the same path with a final slash.
pub fn add_slash(head: &Parts, path: &CleanPath) -> Response {
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let Ok(location) = HeaderValue::try_from(format!("{}/{query}", path.encoded())) else {
        return error_response(&Error::from_status(StatusCode::BAD_REQUEST));
    };
    let mut response = Response::default();
    // Clients turn any other method into a GET when they follow a 301.
    *response.status_mut() = match head.method {
        Method::GET | Method::HEAD => StatusCode::MOVED_PERMANENTLY,
        _ => StatusCode::PERMANENT_REDIRECT,
    };
    response.headers_mut().insert(LOCATION, location);
    response
}

/// The container's own 404.
pub fn not_found() -> Response {
    error_response(&Error::from_status(StatusCode::NOT_FOUND))
}

/// An app's request that `path` of its `public/` be sent in answer to `request`, with the status
/// and headers of `overlay`. It travels as an extension of a 404, which stands if there is no file.
#[derive(Clone)]
pub struct PublicFile {
    pub path: String,
    pub request: Parts,
    pub overlay: http::response::Parts,
    /// The 404 is the app's own, and may be an API's answer. So only a browser that asks for a page
    /// gets a single-page app's fallback in its place.
    pub is_optional: bool,
}

impl From<PublicFile> for Response {
    fn from(file: PublicFile) -> Self {
        let mut response = not_found();
        response.extensions_mut().insert(file);
        response
    }
}

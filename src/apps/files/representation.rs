//! The headers of a file in one encoding, and the response that a request gets from it.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE};
use http::header::{ETAG, LAST_MODIFIED, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::body::{Part, Source};
use super::conditions::Conditions;
use crate::api::Error;
use crate::exchange::compress::Encoding;
use crate::exchange::{Response, ResponseBody, error_response};
use crate::sys::FileStamp;

#[derive(Clone)]
pub struct Representation {
    /// Those of a 200, ready to be cloned.
    headers: HeaderMap,
    modified: SystemTime,
    /// Of the file on the disk.
    length: u64,
}

impl Representation {
    /// `version` tells this content from any other of the same length.
    pub fn new(
        mut headers: HeaderMap,
        encoding: Option<Encoding>,
        stamp: &FileStamp,
        version: u128,
    ) -> Self {
        // `Last-Modified` is in whole seconds, and never in the future.
        let modified = stamp.modified.min(UNIX_EPOCH.elapsed().unwrap_or_default());
        let (length, modified) =
            (stamp.length, UNIX_EPOCH + Duration::from_secs(modified.as_secs()));
        let tag = match encoding {
            Some(encoding) => {
                headers.insert(CONTENT_ENCODING, encoding.header_value());
                format!("\"{length:x}-{version:x}-{}\"", encoding.name())
            }
            None => {
                headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
                format!("\"{length:x}-{version:x}\"")
            }
        };
        headers.insert(ETAG, ascii(tag));
        headers.insert(LAST_MODIFIED, ascii(httpdate::fmt_http_date(modified)));
        Self { headers, modified, length }
    }

    /// With a `status`, the file is only the body of a response that is not about it.
    pub fn respond(&self, head: &Parts, status: Option<StatusCode>, source: Source) -> Response {
        if let Some(status) = status {
            return reply(
                status,
                self.only([CONTENT_TYPE, CONTENT_ENCODING, VARY]),
                source.whole(),
            );
        }
        if Conditions::any(&head.headers) {
            let (request, tag) = (&head.headers, &self.headers[ETAG]);
            let conditions = Conditions { request, tag, modified: self.modified };
            match conditions.evaluate() {
                Some(status @ StatusCode::NOT_MODIFIED) => {
                    let headers = self.only([ETAG, CACHE_CONTROL, VARY]);
                    return reply(status, headers, ResponseBody::default());
                }
                Some(status) => return error_response(&Error::from_status(status)),
                None => {}
            }
            if head.method == Method::GET
                && let Some(spans) = conditions.spans(self.length)
            {
                return self.partial(spans, source);
            }
        }
        reply(StatusCode::OK, self.headers.clone(), source.whole())
    }

    fn partial(&self, spans: Vec<Range<u64>>, source: Source) -> Response {
        let mut headers = self.headers.clone();
        let body = match &spans[..] {
            [] => {
                let mut refusal =
                    error_response(&Error::from_status(StatusCode::RANGE_NOT_SATISFIABLE));
                let extent = ascii(format!("bytes */{}", self.length));
                refusal.headers_mut().insert(CONTENT_RANGE, extent);
                return refusal;
            }
            [span] => {
                headers.insert(CONTENT_RANGE, ascii(self.content_range(span)));
                source.parts(vec![Part::Span(span.clone())])
            }
            _ => {
                // Unpredictable, so that no file holds it.
                let boundary = format!("{:016x}", RandomState::new().hash_one(self.length));
                let kind = format!("multipart/byteranges; boundary={boundary}");
                headers.insert(CONTENT_TYPE, ascii(kind));
                source.parts(self.multipart(spans, &boundary))
            }
        };
        reply(StatusCode::PARTIAL_CONTENT, headers, body)
    }

    fn multipart(&self, spans: Vec<Range<u64>>, boundary: &str) -> Vec<Part> {
        let kind = String::from_utf8_lossy(self.headers[CONTENT_TYPE].as_bytes());
        let parts = spans.into_iter().flat_map(|span| {
            let range = self.content_range(&span);
            let head = format!(
                "\r\n--{boundary}\r\nContent-Type: {kind}\r\nContent-Range: {range}\r\n\r\n"
            );
            [Part::Text(head.into()), Part::Span(span)]
        });
        parts.chain([Part::Text(format!("\r\n--{boundary}--\r\n").into())]).collect()
    }

    fn content_range(&self, span: &Range<u64>) -> String {
        format!("bytes {}-{}/{}", span.start, span.end - 1, self.length)
    }

    fn only(&self, names: [HeaderName; 3]) -> HeaderMap {
        let copy = |name| self.headers.get(&name).map(|value| (name, value.clone()));
        names.into_iter().filter_map(copy).collect()
    }
}

fn reply(status: StatusCode, headers: HeaderMap, body: ResponseBody) -> Response {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    *reply.headers_mut() = headers;
    reply
}

fn ascii(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("numbers, dates and fixed words are valid in a header")
}

//! The headers of one form of a file, and the reply that a request gets from it.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::SystemTime;

use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_MATCH,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::body::{Part, Source};
use super::conditions::Validators;
use super::range::{self, Wanted};
use super::root::Stamp;
use crate::exchange::compress::Encoding;
use crate::exchange::{Response, ResponseBody};

/// Why a file is being sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Get,
    /// As `Get`, but ranges are not defined for it.
    Head,
    /// As the body of a reply that is not about the file.
    Page(StatusCode),
}

impl Purpose {
    pub(super) fn of(head: &Parts) -> Self {
        if head.method == Method::HEAD { Self::Head } else { Self::Get }
    }
}

#[derive(Clone)]
pub(super) struct Representation {
    /// Those of a 200, ready to be cloned.
    headers: HeaderMap,
    modified: SystemTime,
    /// Of the file on the disk.
    length: u64,
}

impl Representation {
    /// `version` tells this content from any other of the same length.
    pub(super) fn new(
        mut headers: HeaderMap,
        encoding: Option<Encoding>,
        stamp: &Stamp,
        version: u128,
    ) -> Self {
        let (length, modified) = (stamp.length, stamp.last_modified());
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

    pub(super) fn reply(&self, asked: &HeaderMap, purpose: Purpose, source: Source) -> Response {
        if let Purpose::Page(status) = purpose {
            let headers = self.only([CONTENT_TYPE, CONTENT_ENCODING, VARY]);
            return reply(status, headers, source.whole());
        }
        if asked.keys().any(narrows_the_reply) {
            let validators = Validators { tag: &self.headers[ETAG], modified: self.modified };
            match validators.evaluate(asked) {
                Some(status @ StatusCode::NOT_MODIFIED) => {
                    let headers = self.only([ETAG, CACHE_CONTROL, VARY]);
                    return reply(status, headers, ResponseBody::default());
                }
                Some(status) => return super::plain(status),
                None if purpose == Purpose::Get && validators.allow_range(asked) => {
                    return self.ranged(range::wanted(asked, self.length), source);
                }
                None => {}
            }
        }
        reply(StatusCode::OK, self.headers.clone(), source.whole())
    }

    fn ranged(&self, wanted: Wanted, source: Source) -> Response {
        let mut headers = self.headers.clone();
        let spans = match wanted {
            Wanted::Whole => return reply(StatusCode::OK, headers, source.whole()),
            Wanted::Spans(spans) => spans,
        };
        let body = match &spans[..] {
            [] => {
                let mut refusal = super::plain(StatusCode::RANGE_NOT_SATISFIABLE);
                let extent = ascii(format!("bytes */{}", self.length));
                refusal.headers_mut().insert(CONTENT_RANGE, extent);
                return refusal;
            }
            [span] => {
                headers.insert(CONTENT_RANGE, ascii(self.content_range(span)));
                source.span(span.clone())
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

fn narrows_the_reply(name: &HeaderName) -> bool {
    static NAMES: [HeaderName; 5] =
        [IF_NONE_MATCH, IF_MODIFIED_SINCE, RANGE, IF_MATCH, IF_UNMODIFIED_SINCE];
    NAMES.contains(name)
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

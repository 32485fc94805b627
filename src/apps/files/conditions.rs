//! Conditional and range requests (RFC 9110, sections 13 and 14).

use std::ops::Range;
use std::time::SystemTime;

use http::header::{
    IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use crate::exchange::headers::items;

const MAX_RANGES: usize = 200;

/// A request's conditions, and the version of a file that they are tested against.
pub struct Conditions<'a> {
    pub request: &'a HeaderMap,
    /// Strong, and without a comma.
    pub tag: &'a HeaderValue,
    /// In whole seconds.
    pub modified: SystemTime,
}

impl Conditions<'_> {
    /// Whether the request has any condition or range.
    pub fn any(request: &HeaderMap) -> bool {
        static NAMES: [HeaderName; 5] =
            [IF_NONE_MATCH, IF_MODIFIED_SINCE, RANGE, IF_MATCH, IF_UNMODIFIED_SINCE];
        request.keys().any(|name| NAMES.contains(name))
    }

    /// The 412 or 304 that they call for, if any, in the order of section 13.2.2.
    pub fn evaluate(&self) -> Option<StatusCode> {
        let is_unmodified = |name| self.date(name).map(|date| self.modified <= date);
        if self.lists_tag(IF_MATCH).or_else(|| is_unmodified(IF_UNMODIFIED_SINCE)) == Some(false) {
            return Some(StatusCode::PRECONDITION_FAILED);
        }
        let is_known = self.lists_tag(IF_NONE_MATCH).or_else(|| is_unmodified(IF_MODIFIED_SINCE));
        (is_known == Some(true)).then_some(StatusCode::NOT_MODIFIED)
    }

    /// The [`range_spans`] to send, unless `If-Range` names another version.
    pub fn spans(&self, length: u64) -> Option<Vec<Range<u64>>> {
        let is_other = |value| value != self.tag && self.date(IF_RANGE) != Some(self.modified);
        if self.request.get(IF_RANGE).is_some_and(is_other) {
            return None;
        }
        range_spans(self.only_line(RANGE)?, length)
    }

    /// `None` if the header is absent. A weak tag counts only in `If-None-Match`.
    fn lists_tag(&self, name: HeaderName) -> Option<bool> {
        let is_ours = |tag: &[u8]| match tag.strip_prefix(b"W/") {
            Some(weak) => name == IF_NONE_MATCH && weak == self.tag.as_bytes(),
            None => tag == b"*" || tag == self.tag.as_bytes(),
        };
        self.request.contains_key(&name).then(|| items(self.request, name.clone()).any(is_ours))
    }

    /// A date that is malformed or repeated is ignored.
    fn date(&self, name: HeaderName) -> Option<SystemTime> {
        httpdate::parse_http_date(self.only_line(name)?).ok()
    }

    fn only_line(&self, name: HeaderName) -> Option<&str> {
        let mut lines = self.request.get_all(name).into_iter();
        lines.next().filter(|_| lines.next().is_none())?.to_str().ok()
    }
}

/// The parts of a file that a `Range` header asks for, in its order and none of them empty. `None`
/// if the header is to be ignored: it is malformed, or asks for more bytes than the file has.
pub fn range_spans(header: &str, length: u64) -> Option<Vec<Range<u64>>> {
    let (_, list) =
        header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let items = items.take(MAX_RANGES + 1).map(|item| span(item, length));
    let mut spans = items.collect::<Option<Vec<_>>>()?;
    // Players open with `bytes=0-`, and an empty file is a better answer to that than an error.
    if length == 0 || !(1..=MAX_RANGES).contains(&spans.len()) {
        return None;
    }
    spans.retain(|span| !span.is_empty());
    spans.iter().try_fold(length, |left, span| left.checked_sub(span.end - span.start))?;
    Some(spans)
}

/// The part of the file that one item covers, which may be empty.
fn span(item: &str, length: u64) -> Option<Range<u64>> {
    match item.split_once('-')? {
        ("", suffix) => Some(length.saturating_sub(number(suffix)?)..length),
        (first, "") => Some(number(first)?..length),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

/// A number too large to hold is still a position: past the end.
fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

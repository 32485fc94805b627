//! Conditional requests for GET and HEAD, in the order of RFC 9110, section 13.2.2.

use std::time::SystemTime;

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

pub(super) struct Validators<'a> {
    /// Strong, and without a comma.
    pub(super) tag: &'a HeaderValue,
    /// In whole seconds.
    pub(super) modified: SystemTime,
}

#[derive(PartialEq)]
enum Comparison {
    Strong,
    Weak,
}

impl Validators<'_> {
    /// The 412 or 304 that the request's conditions call for, if any.
    pub(super) fn evaluate(&self, asked: &HeaderMap) -> Option<StatusCode> {
        let is_expected = self
            .is_listed(asked, IF_MATCH, Comparison::Strong)
            .or_else(|| date(asked, IF_UNMODIFIED_SINCE).map(|date| self.modified <= date));
        if is_expected == Some(false) {
            return Some(StatusCode::PRECONDITION_FAILED);
        }
        let is_known = self
            .is_listed(asked, IF_NONE_MATCH, Comparison::Weak)
            .or_else(|| date(asked, IF_MODIFIED_SINCE).map(|date| self.modified <= date));
        (is_known == Some(true)).then_some(StatusCode::NOT_MODIFIED)
    }

    /// Whether `If-Range` is absent or names this very version.
    pub(super) fn allow_range(&self, asked: &HeaderMap) -> bool {
        let names_this = |value| value == self.tag || date(asked, IF_RANGE) == Some(self.modified);
        asked.get(IF_RANGE).is_none_or(names_this)
    }

    /// `None` if the header is absent.
    fn is_listed(&self, asked: &HeaderMap, name: HeaderName, how: Comparison) -> Option<bool> {
        let mut lines = asked.get_all(name).into_iter().peekable();
        lines.peek()?;
        let is_ours = |tag: &[u8]| match tag.strip_prefix(b"W/") {
            Some(weak) => how == Comparison::Weak && weak == self.tag.as_bytes(),
            None => tag == self.tag.as_bytes(),
        };
        let tags = |line: &'_ HeaderValue| {
            line.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii).any(is_ours)
        };
        Some(lines.any(|line| line == "*" || tags(line)))
    }
}

/// A date that is malformed or repeated is ignored.
fn date(asked: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(only_line(asked, name)?).ok()
}

/// The text of a header that appears exactly once.
pub(super) fn only_line(asked: &HeaderMap, name: HeaderName) -> Option<&str> {
    let mut lines = asked.get_all(name).into_iter();
    lines.next().filter(|_| lines.next().is_none())?.to_str().ok()
}

//! The `Range` header (RFC 9110, section 14).
//!
//! A header that is malformed, or that asks for more than the whole file would cost, is ignored.

use std::ops::Range;

use http::HeaderMap;
use http::header::RANGE;

use super::conditions::only_line;

const MOST_RANGES: usize = 200;

pub(super) enum Wanted {
    Whole,
    /// In the order asked, each inside the file and not empty. With none, the answer is 416.
    Spans(Vec<Range<u64>>),
}

pub(super) fn wanted(asked: &HeaderMap, length: u64) -> Wanted {
    let spans = only_line(asked, RANGE).and_then(|header| spans(header, length));
    spans.map_or(Wanted::Whole, Wanted::Spans)
}

/// The parts of a file that a `Range` header asks for. `None` if the header is to be ignored.
pub fn spans(header: &str, length: u64) -> Option<Vec<Range<u64>>> {
    let (_, list) =
        header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let items = items.take(MOST_RANGES + 1).map(|item| span(item, length));
    let mut spans = items.collect::<Option<Vec<_>>>()?;
    // Players open with `bytes=0-`, and an empty file is a better answer to that than an error.
    if length == 0 || !(1..=MOST_RANGES).contains(&spans.len()) {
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

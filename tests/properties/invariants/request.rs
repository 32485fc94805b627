//! A request's path, `Range` and `Accept-Encoding`.

use http::header::ACCEPT_ENCODING;
use http::{HeaderMap, HeaderValue};
use quaycat::internal::range_spans;
use quaycat::internal::{Accepted, Encoding};
use quaycat::{CleanPath, EncodedSlash};

/// An accepted path is canonical, survives encoding, and cannot climb out of a prefix.
pub fn path(input: &[u8]) -> bool {
    let raw = format!("/{}", String::from_utf8_lossy(input));
    let [strict, keeping] = [EncodedSlash::Reject, EncodedSlash::Keep].map(|slash| {
        let parse = |raw: &str| CleanPath::parse_with(raw, slash).ok();
        let path = parse(&raw);
        // A leading dot segment changes nothing, but takes the path off the short cut.
        assert_eq!(parse(&format!("/.{raw}")), path);
        let Some(path) = path else { return false };
        let text = path.as_str();
        assert!(text.starts_with('/') && !text.contains("//"));
        assert!(!text.split('/').any(|name| name == "." || name == ".."));
        assert!(!text.contains(|c: char| c == '\\' || c.is_control()));
        assert_eq!(parse(&path.encoded()).as_ref(), Some(&path));
        let nested = parse(&format!("/app{raw}")).unwrap();
        assert!(nested.as_str().strip_prefix("/app").is_some_and(|rest| text.starts_with(rest)));
        true
    });
    assert!(keeping || !strict);
    strict
}

/// Spans lie inside the file, cost no more than all of it, and mean the same when written out.
pub fn range(input: &[u8]) -> bool {
    let header = format!("bytes={}", String::from_utf8_lossy(input));
    let accepted = [0, 1, 10, 1000, u64::MAX].map(|length| {
        let Some(spans) = range_spans(&header, length) else { return false };
        assert!(spans.len() <= 200);
        assert!(spans.iter().all(|span| span.start < span.end && span.end <= length));
        let total: u128 = spans.iter().map(|span| u128::from(span.end - span.start)).sum();
        assert!(total <= length.into());
        let plain: String =
            spans.iter().map(|span| format!("{}-{},", span.start, span.end - 1)).collect();
        assert_eq!(range_spans(&format!("bytes={plain}"), length).unwrap_or_default(), spans);
        true
    });
    accepted.contains(&true)
}

/// Only what was named and offered is chosen, in any letter case, and `q=0` always refuses.
pub fn accept_encoding(input: &[u8]) -> bool {
    let best = |line: &[u8], offered: &[Encoding]| {
        let headers =
            HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_bytes(line).ok()?)]);
        Accepted::of(&headers).best(offered.iter().copied())
    };
    let chosen = best(input, &Encoding::ALL);
    assert_eq!(best(&input.to_ascii_uppercase(), &Encoding::ALL), chosen);
    let Some(chosen) = chosen else {
        assert!(Encoding::ALL.iter().all(|&only| best(input, &[only]).is_none()));
        return false;
    };
    let text = String::from_utf8_lossy(input).to_lowercase();
    assert!(text.contains(chosen.name()) || text.contains('*'));
    assert_eq!(best(input, &[chosen]), Some(chosen));
    let refusing = [input, format!(", {};q=0", chosen.name()).as_bytes()].concat();
    assert_ne!(best(&refusing, &Encoding::ALL), Some(chosen));
    true
}

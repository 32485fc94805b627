//! Reads the header values that several modules need.
//!
//! Values are read as bytes, so that one item in Latin-1 does not hide the others on its line.

use http::HeaderMap;
use http::header::{AsHeaderName, CONTENT_LENGTH, COOKIE};

/// The items of a comma-separated header, over all its lines.
pub(crate) fn items(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    pieces(headers, name, b',')
}

/// Whether a comma-separated header has `word`, in any letter case.
pub(crate) fn has_token(headers: &HeaderMap, name: impl AsHeaderName, word: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(word.as_bytes()))
}

/// The value of each cookie of this name, as it was sent.
pub(crate) fn cookies<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a [u8]> {
    let pairs = pieces(headers, COOKIE, b';');
    pairs.filter_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// The length that a handler promised for a streamed body.
pub(crate) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// The name and the port of a `Host` value. The port is empty if there is none.
pub(crate) fn split_port(host: &[u8]) -> (&[u8], &[u8]) {
    match host.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host[colon] == b':' => (&host[..colon], &host[colon + 1..]),
        _ => (host, &[]),
    }
}

fn pieces(
    headers: &HeaderMap,
    name: impl AsHeaderName,
    separator: u8,
) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let pieces = lines.flat_map(move |line| line.as_bytes().split(move |&byte| byte == separator));
    pieces.map(<[u8]>::trim_ascii)
}

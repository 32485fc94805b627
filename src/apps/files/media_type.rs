//! The media type of a file, from its extension.

use http::HeaderValue;

/// Where `mime_guess` has no type, or not the registered one.
const CORRECTIONS: [(&str, &str); 10] = [
    ("cjs", "text/javascript"),
    ("m3u8", "application/vnd.apple.mpegurl"),
    ("m4a", "audio/mp4"),
    ("map", "application/json"),
    ("mjs", "text/javascript"),
    ("otf", "font/otf"),
    ("ts", "video/mp2t"),
    ("woff", "font/woff"),
    ("xml", "application/xml"),
    ("zst", "application/zstd"),
];

/// The text after the last dot of the last segment.
pub(super) fn extension(path: &str) -> Option<&str> {
    path.rsplit_once('.').map(|(_, after)| after).filter(|after| !after.contains('/'))
}

pub(super) fn of(extension: &str) -> HeaderValue {
    let corrected = CORRECTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension));
    let kind =
        corrected.map(|(_, kind)| *kind).or_else(|| mime_guess::from_ext(extension).first_raw());
    HeaderValue::from_static(kind.unwrap_or("application/octet-stream"))
}

/// Adds the charset to a text type that has no parameter of its own.
pub(super) fn with_charset(kind: HeaderValue, charset: &HeaderValue) -> HeaderValue {
    let text = kind.as_bytes();
    if charset.is_empty() || !text.starts_with(b"text/") || text.contains(&b';') {
        return kind;
    }
    HeaderValue::try_from([text, b"; charset=", charset.as_bytes()].concat()).unwrap_or(kind)
}

//! Reads `Forwarded` (RFC 7239) and `X-Forwarded-*`.
//!
//! Each proxy adds to the right of what it received, and the client chose whatever is on the left.
//! So everything here reads right to left, quotes included: nothing that the client wrote can
//! change how a proxy's part is read.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::{HeaderMap, HeaderName};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Stands for a client that a proxy would not name. Keeping the proxy's own address instead would
/// give that client the proxy's rights.
const UNKNOWN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// What the trusted proxies say of the request that the outermost of them received.
#[derive(Default)]
pub struct OriginalRequest<'a> {
    pub client: Option<SocketAddr>,
    pub scheme: Option<&'a [u8]>,
    pub host: Option<&'a [u8]>,
}

/// Reads `X-Forwarded-For`, `-Proto` and `-Host`.
pub fn x_forwarded(headers: &HeaderMap, trusted: impl Fn(IpAddr) -> bool) -> OriginalRequest<'_> {
    let (mut client, mut hops) = (None, 0);
    for node in elements(headers, X_FORWARDED_FOR) {
        let address = parse_node(node);
        (client, hops) = (Some(address.unwrap_or(UNKNOWN)), hops + 1);
        if !address.is_some_and(|address| trusted(address.ip())) {
            break;
        }
    }
    // Proxies may append to these or replace them. Either way, this picks the outermost proxy's value.
    let outermost = |name| elements(headers, name).take(hops.max(1)).last();
    OriginalRequest {
        client,
        scheme: outermost(X_FORWARDED_PROTO),
        host: outermost(X_FORWARDED_HOST),
    }
}

/// Reads `Forwarded`.
pub fn forwarded(headers: &HeaderMap, trusted: impl Fn(IpAddr) -> bool) -> OriginalRequest<'_> {
    let mut original = OriginalRequest::default();
    for element in elements(headers, http::header::FORWARDED) {
        let address = parameter(element, b"for").and_then(parse_node);
        original = OriginalRequest {
            client: Some(address.unwrap_or(UNKNOWN)),
            scheme: parameter(element, b"proto").or(original.scheme),
            host: parameter(element, b"host").or(original.host),
        };
        if !address.is_some_and(|address| trusted(address.ip())) {
            break;
        }
    }
    original
}

/// The items of a list header, over all its lines, last first.
fn elements(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().rev().flat_map(|line| rsplit_unquoted(line.as_bytes(), b','))
}

/// The value of `name=value` in an element, unless it is missing or given twice.
fn parameter<'a>(element: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let mut values = rsplit_unquoted(element, b';').filter_map(|pair| {
        let (found, rest) = pair.split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| found.eq_ignore_ascii_case(name))
    });
    let value = values.next().filter(|_| values.next().is_none())?;
    Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
}

/// The trimmed, non-empty parts between separators that are outside quotes, last first.
fn rsplit_unquoted(mut text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let parts = std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let mut quoted = false;
        let cut = (0..text.len()).rfind(|&at| {
            // Going backwards, a quote inside a string is the opening one unless it is escaped.
            if text[at] == b'"' && !(quoted && text[..at].ends_with(b"\\")) {
                quoted = !quoted;
            }
            !quoted && text[at] == separator
        });
        let (rest, part) = cut.map_or((&[][..], text), |at| (&text[..at], &text[at + 1..]));
        text = rest;
        Some(part.trim_ascii())
    });
    parts.filter(|part| !part.is_empty())
}

/// An address, with or without brackets and a port. A port that is missing or hidden is 0.
fn parse_node(node: &[u8]) -> Option<SocketAddr> {
    let node = str::from_utf8(node).ok()?;
    let (address, port) = match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None if node.matches(':').count() == 1 => node.split_once(':')?,
        None => (node, ""),
    };
    let address: IpAddr = address.parse().ok()?;
    Some(SocketAddr::new(address.to_canonical(), port.trim_start_matches(':').parse().unwrap_or(0)))
}

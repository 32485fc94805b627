//! The checks on a request's head that hyper leaves to us, the same for HTTP/1 and HTTP/2.

use http::header::{COOKIE, EXPECT, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};

use crate::api::{CleanPath, EncodedSlash, Error, Result};
use crate::exchange::headers;

/// hyper's own limit on HTTP/1, which HTTP/2 is given too.
const DEFAULT_MAX_HEADERS: usize = 100;

fn bad_request(reason: impl Into<String>) -> Error {
    Error::new(StatusCode::BAD_REQUEST, reason)
}

/// Leaves one `Host` header that holds the authority asked for. An HTTP/1.0 client may send none.
pub(super) fn settle_host(head: &mut Parts) -> Result<()> {
    let is_missing = !check_host_header(&head.headers)?
        && match head.version {
            Version::HTTP_10 => false,
            Version::HTTP_2 => head.uri.authority().is_none(),
            _ => true,
        };
    if is_missing {
        return Err(bad_request("the Host header is missing"));
    }
    if let Some(authority) = head.uri.authority() {
        let host = HeaderValue::from_str(authority.as_str()).ok();
        let host = host.filter(|host| is_host(host.as_bytes()));
        head.headers
            .insert(HOST, host.ok_or_else(|| bad_request("the target's host is malformed"))?);
    }
    Ok(())
}

/// Whether there is a `Host` header. A repeated or malformed one is an error.
pub(super) fn check_host_header(headers: &HeaderMap) -> Result<bool> {
    let mut hosts = headers.get_all(HOST).iter();
    match (hosts.next(), hosts.next()) {
        (Some(_), Some(_)) => Err(bad_request("there is more than one Host header")),
        (Some(host), _) if !is_host(host.as_bytes()) => {
            Err(bad_request("the Host header is malformed"))
        }
        (host, _) => Ok(host.is_some()),
    }
}

/// A name or address, and perhaps a port. Apps put this into links, so little is allowed.
fn is_host(text: &[u8]) -> bool {
    let (name, port) = headers::split_port(text);
    let is_name = match name {
        [] => false,
        [b'[', inner @ .., b']'] => {
            str::from_utf8(inner).is_ok_and(|inner| inner.parse::<std::net::Ipv6Addr>().is_ok())
        }
        _ => name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(byte)),
    };
    is_name && (port.len() < 5 || (port.len() == 5 && port <= &b"65535"[..]))
}

/// The canonical path, or `None` for `OPTIONS *`, which asks about the server as a whole.
pub(super) fn target(head: &Parts, slash: EncodedSlash) -> Result<Option<CleanPath>> {
    match (&head.method, head.uri.path()) {
        (&Method::CONNECT | &Method::TRACE, _) => {
            Err(Error::new(StatusCode::NOT_IMPLEMENTED, format!("{} is not served", head.method)))
        }
        (&Method::OPTIONS, "*") => Ok(None),
        (_, path) => {
            CleanPath::parse_with(path, slash).map(Some).map_err(|bad| bad_request(bad.to_string()))
        }
    }
}

/// hyper takes `gzip, chunked` and would hand the app a body that is still compressed.
pub(super) fn check_codings(headers: &HeaderMap) -> Result<()> {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    if codings.next().is_none_or(is_chunked) && codings.next().is_none() {
        return Ok(());
    }
    Err(Error::new(StatusCode::NOT_IMPLEMENTED, "chunked is the only transfer coding served"))
}

/// Whether the client waits for `100 Continue`, which only HTTP/1.1 can send.
pub(super) fn awaits_continue(head: &Parts) -> Result<bool> {
    match head.headers.get(EXPECT) {
        Some(expected) if expected.as_bytes().eq_ignore_ascii_case(b"100-continue") => {
            Ok(head.version == Version::HTTP_11)
        }
        Some(_) if head.version > Version::HTTP_10 => {
            Err(Error::new(StatusCode::EXPECTATION_FAILED, "only 100-continue can be expected"))
        }
        _ => Ok(false),
    }
}

/// Makes HTTP/2's headers look like HTTP/1's: one `Cookie` line, and a limit on their number.
pub(super) fn settle_http2_headers(headers: &mut HeaderMap, limit: Option<usize>) -> Result<()> {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<&[u8]> =
            headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        headers.insert(COOKIE, HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))?);
    }
    if headers.len() > limit.unwrap_or(DEFAULT_MAX_HEADERS) {
        return Err(Error::from_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
    }
    Ok(())
}

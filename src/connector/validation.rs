//! The checks on a request's head that hyper leaves to us, the same for HTTP/1 and HTTP/2.

use http::header::{COOKIE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version};

use super::config::ConnectorConfig;
use super::real_ip::RealIpConfig;
use crate::api::{CleanPath, EncodedSlash, Error, Peer, Result};
use crate::exchange::headers;

/// hyper's own limit on HTTP/1, which HTTP/2 is given too.
const DEFAULT_MAX_HEADERS: usize = 100;

/// Leaves one `Host` header that holds the authority asked for. An HTTP/1.0 client may send none.
/// A trusted proxy may then say who the client is and which host it asked for.
pub(super) fn resolve_host(
    head: &mut Parts,
    peer: &mut Peer,
    real_ip: &RealIpConfig,
) -> Result<()> {
    let is_optional = head.version == Version::HTTP_10
        || (head.version == Version::HTTP_2 && head.uri.authority().is_some());
    if !check_host_header(&head.headers)? && !is_optional {
        return Err(Error::bad_request("the Host header is missing"));
    }
    if let Some(authority) = head.uri.authority() {
        if !is_host(authority.as_str().as_bytes()) {
            return Err(Error::bad_request("the target's host is malformed"));
        }
        head.headers.insert(HOST, HeaderValue::from_str(authority.as_str())?);
    }
    if real_ip.resolve(head, peer) {
        check_host_header(&head.headers)?;
    }
    Ok(())
}

/// Whether there is a `Host` header. A repeated or malformed one is an error.
fn check_host_header(headers: &HeaderMap) -> Result<bool> {
    let mut hosts = headers.get_all(HOST).iter();
    match (hosts.next(), hosts.next()) {
        (Some(_), Some(_)) => Err(Error::bad_request("there is more than one Host header")),
        (Some(host), _) if !is_host(host.as_bytes()) => {
            Err(Error::bad_request("the Host header is malformed"))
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
        _ => name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')),
    };
    is_name && (port.len() < 5 || (port.len() == 5 && port <= &b"65535"[..]))
}

/// The canonical path, or `None` for `OPTIONS *`, which asks about the server as a whole.
pub(super) fn path(head: &Parts, slash: EncodedSlash) -> Result<Option<CleanPath>> {
    match (&head.method, head.uri.path()) {
        (&Method::CONNECT | &Method::TRACE, _) => {
            Err(Error::new(StatusCode::NOT_IMPLEMENTED, format!("{} is not served", head.method)))
        }
        (&Method::OPTIONS, "*") => Ok(None),
        (_, path) => CleanPath::parse_with(path, slash)
            .map(Some)
            .map_err(|bad| Error::bad_request(bad.to_string())),
    }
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

/// Makes the headers mean the same to an app whichever version of HTTP they came by.
pub(super) fn check_headers(
    head: &mut Parts,
    has_body: bool,
    config: &ConnectorConfig,
) -> Result<()> {
    let headers = &mut head.headers;
    if head.version == Version::HTTP_2 {
        // HTTP/2 may split the one `Cookie` line of HTTP/1.
        if headers.get_all(COOKIE).iter().nth(1).is_some() {
            let lines = Vec::from_iter(headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes));
            headers.insert(COOKIE, HeaderValue::from_bytes(&lines.join(&b"; "[..]))?);
        }
        if headers.len() > config.max_headers.unwrap_or(DEFAULT_MAX_HEADERS) {
            return Err(Error::from_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
        }
    } else if has_body && headers::has_other_coding(headers) {
        // hyper takes `gzip, chunked`, and would give the app a body that is still compressed.
        let reason = "chunked is the only transfer coding served";
        return Err(Error::new(StatusCode::NOT_IMPLEMENTED, reason));
    }
    Ok(())
}

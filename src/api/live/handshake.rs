//! Decides whether a request may become a WebSocket, by RFC 6455 section 4.2.1.

use http::header::{CONNECTION, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, Method, StatusCode, Version};

use crate::api::{Error, Request, Result};

/// The items of a list header, over all of its lines.
pub(super) fn items<'a>(request: &'a Request, name: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = (0..).map_while(|index| request.head.header(name, index));
    lines
        .filter_map(|line| str::from_utf8(line).ok())
        .flat_map(|line| line.split(','))
        .map(str::trim)
}

pub(super) fn check(request: &Request) -> Result<()> {
    let has = |name, item| items(request, name).any(|found| found.eq_ignore_ascii_case(item));
    let is_http11 = request.version() == Version::HTTP_11;
    let is_upgrade = is_http11 && has("upgrade", "websocket") && has("connection", "upgrade");
    if !is_upgrade || request.header("sec-websocket-version") != Some("13") {
        if is_http11 {
            request.add_reply_header(UPGRADE, HeaderValue::from_static("websocket"));
            request.add_reply_header(CONNECTION, HeaderValue::from_static("upgrade"));
        }
        request.add_reply_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"));
        let reason = "this is a WebSocket: it needs an HTTP/1.1 upgrade to version 13";
        return Err(Error::new(StatusCode::UPGRADE_REQUIRED, reason));
    }
    if request.method() != Method::GET {
        return Err(Error::bad_request("a WebSocket handshake is a GET"));
    }
    match request.header("sec-websocket-key").is_some_and(is_key) {
        true => Ok(()),
        false => Err(Error::bad_request("Sec-WebSocket-Key must be 16 bytes in base64")),
    }
}

fn is_key(key: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    key.strip_suffix("==").is_some_and(|digits| digits.len() == 22 && digits.bytes().all(is_digit))
}

/// Browsers send cookies with a handshake from any page, and only `Origin` tells whose it is.
pub(super) fn check_origin(request: &Request, allowed: &[String]) -> Result<()> {
    let Some(origin) = request.head.header("origin", 0) else { return Ok(()) };
    let origin = String::from_utf8_lossy(origin);
    let is_origin = |other: &str| canonical(other) == canonical(&origin);
    // A proxy that has not been listed may have taken TLS off, so `https` is always possible.
    let schemes = if request.peer().secure { &["https"][..] } else { &["http", "https"] };
    let is_own = |host| schemes.iter().any(|scheme| is_origin(&format!("{scheme}://{host}")));
    if request.header("host").is_some_and(is_own)
        || allowed.iter().any(|other| other == "*" || is_origin(other))
    {
        return Ok(());
    }
    let reason = "the page's Origin is not this Host, and the app does not allow it";
    Err(Error::new(StatusCode::FORBIDDEN, reason))
}

/// An origin as browsers write it: in lower case, with no default port and no final slash.
fn canonical(origin: &str) -> String {
    let origin = origin.trim_end_matches('/').to_ascii_lowercase();
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(&origin).to_owned()
}

//! Where a request really comes from: this machine, a proxy, or a page on another site.
//!
//! A browser adds cached credentials to whatever any page asks of it, so a valid login says nothing
//! of who is asking. Only headers that a page cannot forge are taken as proof.

use std::net::IpAddr;

use http::uri::Authority;
use http::{HeaderName, HeaderValue, Uri, Version};

use crate::api::Request;

/// A page on another site cannot send this without a CORS preflight, and none is ever granted.
pub(super) const INTENT_HEADER: &str = "x-quaycat-admin";

const SHIELD: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Tells browsers not to frame, embed, run or keep the reply, whatever it turns out to be.
pub(super) fn shield_reply(request: &Request) {
    for (name, value) in SHIELD {
        request.add_reply_header(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
}

/// The name that was asked for, if it is one that a stranger's DNS could point here.
pub(super) fn rebindable_host(request: &Request) -> Option<String> {
    let host = String::from_utf8_lossy(request.headers().get("host")?.as_bytes());
    let authority = host.parse::<Authority>();
    let name = authority.as_ref().map_or(&*host, Authority::host);
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let is_fixed = name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    (!is_fixed).then_some(name)
}

/// Whether the client is on this machine, with no sign of a proxy in between.
pub(super) fn is_local(request: &Request) -> bool {
    let is_relay_header = |name: &HeaderName| {
        let name = name.as_str();
        name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "via" | "x-real-ip")
    };
    // A bare `proxy_pass` adds no header. It says what no client of HTTP/1.0 has any need to.
    let is_bare_nginx =
        request.version() == Version::HTTP_10 && request.header("connection") == Some("close");
    request.peer().address.is_none_or(|address| address.ip().to_canonical().is_loopback())
        && !request.headers().keys().any(is_relay_header)
        && !is_bare_nginx
}

/// Whether a browser says that a page of another origin made this request. Following a link to the
/// dashboard does not count, since the linking page can neither see nor work it.
pub(super) fn is_from_another_site(request: &Request) -> bool {
    let names_another = |header| {
        request.headers().get(header).is_some_and(|url| {
            let url = Uri::try_from(url.as_bytes()).unwrap_or_default();
            let ours = url.authority().zip(request.header("host"));
            ours.is_none_or(|(theirs, ours)| theirs != ours)
        })
    };
    let is_link = request.path() == "/"
        && request.header("sec-fetch-dest").is_none_or(|destination| destination == "document");
    match request.header("sec-fetch-site") {
        Some("same-origin") => false,
        _ if names_another("origin") => true,
        _ if is_link => false,
        Some(site) => site != "none",
        None => names_another("referer"),
    }
}

/// Whether this may be a browser that another site has steered here.
///
/// Over plain HTTP beyond loopback, a browser sends no `Sec-Fetch-Site`, and a page can suppress
/// `Referer`. Even `Sec-Fetch-Site: none` survives a redirect from another site.
pub(super) fn may_be_steered(request: &Request) -> bool {
    let agent = request.header("user-agent").unwrap_or_default();
    let is_browser = agent.starts_with("Mozilla/") && !agent.contains("PowerShell/");
    let is_suspect = request.header("sec-fetch-site").map_or(is_browser, |s| s != "same-origin");
    is_suspect && request.header(INTENT_HEADER).is_none()
}

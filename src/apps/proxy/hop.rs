//! The headers that belong to one connection, and so stop at a proxy (RFC 9110, 7.6.1).

use http::header::{CONNECTION, HOST, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use crate::exchange::Exchange;
use crate::exchange::headers::{has_token, items};

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// The headers that a proxy to a child took from a request. It leaves them in the extensions.
#[derive(Clone, Default)]
pub struct HopHeaders(pub Vec<(HeaderName, HeaderValue)>);

/// Removes the hop-by-hop headers, and those that `Connection` names.
pub(super) fn strip(headers: &mut HeaderMap) {
    remove_each(headers, |headers, name| {
        headers.remove(name);
    });
}

/// As [`strip`], but keeps them as [`HopHeaders`].
pub(super) fn move_to_extensions(head: &mut Parts) {
    remove_each(&mut head.headers, |headers, name| {
        let HopHeaders(kept) = head.extensions.get_or_insert_default();
        kept.extend(headers.get_all(&name).iter().map(|value| (name.clone(), value.clone())));
        headers.remove(name);
    });
}

fn remove_each(headers: &mut HeaderMap, mut remove: impl FnMut(&mut HeaderMap, HeaderName)) {
    let named: Vec<HeaderName> = items(headers, CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|item| HeaderName::from_bytes(item).ok())
        .filter(|name| name != HOST)
        .collect();
    for name in named {
        remove(headers, name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        remove(headers, name);
    }
}

/// The protocols that the client asks for, if an upgrade is allowed. One to another version of HTTP
/// is not: later requests in that tunnel would reach the upstream without passing the filters.
pub(super) fn requested_upgrade(exchange: &Exchange) -> Option<HeaderValue> {
    let headers = &exchange.head.headers;
    let protocols = headers.get(UPGRADE)?;
    let is_http = |protocol: &[u8]| {
        let name = protocol.to_ascii_lowercase();
        ["h2", "http/", "tls/"].iter().any(|start| name.starts_with(start.as_bytes()))
    };
    let is_allowed = exchange.head.version == Version::HTTP_11
        && exchange.body.is_none()
        && has_token(headers, CONNECTION, "upgrade")
        && !items(headers, UPGRADE).any(is_http);
    is_allowed.then(|| protocols.clone())
}

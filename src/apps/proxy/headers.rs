//! The headers that a proxy removes and adds, and the head of the request that an upstream gets.
//!
//! Everything written comes from a type that cannot hold a line break, and the framing is our own.

use std::io::Write;
use std::sync::Arc;

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::config::ProxyConfig;
use super::connection::Connection;
use super::paths::Paths;
use crate::api::{Peer, RequestId};
use crate::exchange::headers::items;
use crate::exchange::{Exchange, IncomingBody};
use crate::telemetry::{remote_context, traceparent};

/// How a request is presented to the upstream.
#[derive(Clone)]
pub(super) enum ProxyMode {
    /// With a normalised path and forwarding headers.
    Reverse(ProxyConfig),
    /// As it came, but for what this function adds.
    Transparent(Arc<dyn Fn(&mut Exchange) + Send + Sync>),
}

/// What is the same about a request whichever upstream gets it.
pub(super) struct RequestHead<'a> {
    pub mode: &'a ProxyMode,
    pub paths: Paths<'a>,
    pub peer: &'a Peer,
    pub id: &'a RequestId,
    pub upgrade: Option<HeaderValue>,
}

impl RequestHead<'_> {
    /// `head` has no hop-by-hop headers left.
    pub fn write(
        &self,
        head: &Parts,
        body: Option<&IncomingBody>,
        prefix: Option<&str>,
        connection: &mut Connection,
    ) {
        let Connection { output, authority, .. } = connection;
        put(output, [head.method.as_str(), " "]);
        put(output, self.paths.target(prefix));
        if let Some(query) = head.uri.query() {
            put(output, ["?", query]);
        }
        put(output, [" HTTP/1.1\r\n"]);

        let host = head.headers.get(HOST).map(HeaderValue::as_bytes);
        let keeps_host =
            !matches!(self.mode, ProxyMode::Reverse(ProxyConfig { preserve_host: false, .. }));
        put_header(output, "host", host.filter(|_| keeps_host).unwrap_or(authority.as_bytes()));
        let is_reverse = matches!(self.mode, ProxyMode::Reverse(_));
        for (name, value) in &head.headers {
            let name = name.as_str();
            let is_ours = matches!(name, "host" | "content-length" | "expect");
            if !(is_ours || (is_reverse && self.replaces(name, &head.headers))) {
                put_header(output, name, value.as_bytes());
            }
        }
        if is_reverse {
            self.write_forwarding(output, host, prefix.is_some());
            self.write_ids(output);
        }
        if let Some(protocols) = &self.upgrade {
            put_header(output, "connection", b"upgrade");
            put_header(output, "upgrade", protocols.as_bytes());
        }
        match body.map(IncomingBody::remaining) {
            Some(Some(length)) => put(output, ["content-length: ", &length.to_string(), "\r\n"]),
            Some(None) => put_header(output, "transfer-encoding", b"chunked"),
            None if expects_length(head) => put_header(output, "content-length", b"0"),
            None => {}
        }
        put(output, ["\r\n"]);
    }

    /// Whether a reverse proxy leaves out the client's header of this name.
    fn replaces(&self, name: &str, headers: &HeaderMap) -> bool {
        match name {
            "traceparent" => self.id.trace().is_some(),
            // It belongs to a trace that was not continued.
            "tracestate" => self.id.trace().is_some() && remote_context(headers).is_none(),
            _ => is_forwarding(name),
        }
    }

    fn write_ids(&self, output: &mut Vec<u8>) {
        let _ = write!(output, "x-request-id: {}\r\n", self.id);
        if let Some(span) = self.id.trace() {
            put_header(output, "traceparent", traceparent(span).as_bytes());
        }
    }

    fn write_forwarding(
        &self,
        output: &mut Vec<u8>,
        host: Option<&[u8]>,
        is_prefix_replaced: bool,
    ) {
        let scheme = if self.peer.secure { "https" } else { "http" };
        match self.peer.address.map(|address| address.ip().to_canonical()) {
            Some(client) => {
                put(output, ["x-forwarded-for: "]);
                let start = output.len();
                let _ = write!(output, "{client}");
                let written = start..output.len();
                let (open, close) = if client.is_ipv6() { ("\"[", "]\"") } else { ("", "") };
                put(output, ["\r\nforwarded: for=", open]);
                output.extend_from_within(written);
                put(output, [close]);
            }
            None => put(output, ["forwarded: for=unknown"]),
        }
        put(output, [";proto=", scheme]);
        if let Some(host) = host {
            // The connector lets no quote or backslash into a host.
            put(output, [b";host=\"", host, b"\"\r\nx-forwarded-host: ", host]);
        }
        put(output, ["\r\nx-forwarded-proto: ", scheme, "\r\n"]);
        if is_prefix_replaced && !self.paths.context().is_empty() {
            put_header(output, "x-forwarded-prefix", self.paths.context().as_bytes());
        }
    }
}

/// Whether an upstream would trust this header as a proxy's. CGI and WSGI read `_` as `-`,
/// and `Proxy` as the variable HTTP_PROXY.
fn is_forwarding(name: &str) -> bool {
    let is_family = |name: &str| {
        name.starts_with("x-forwarded-") || matches!(name, "x-real-ip" | "x-request-id")
    };
    matches!(name, "forwarded" | "proxy")
        || is_family(name)
        || (name.starts_with('x') && name.contains('_') && is_family(&name.replace('_', "-")))
}

/// Whether these credentials log in the connection that carries them, and not one request.
pub(super) fn logs_in_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| {
        let scheme = value.as_bytes().split(u8::is_ascii_whitespace).next().unwrap_or_default();
        let schemes = ["ntlm", "negotiate", "nego2", "kerberos"];
        schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
    })
}

fn expects_length(head: &Parts) -> bool {
    matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        || head.headers.contains_key(CONTENT_LENGTH)
}

fn put<T: AsRef<[u8]>>(output: &mut Vec<u8>, parts: impl IntoIterator<Item = T>) {
    for part in parts {
        output.extend_from_slice(part.as_ref());
    }
}

pub(super) fn put_header(output: &mut Vec<u8>, name: &str, value: &[u8]) {
    put(output, [name.as_bytes(), b": ", value, b"\r\n"]);
}

/// The headers that belong to one connection, and so stop at a proxy (RFC 9110, 7.6.1).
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
pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    remove_each(headers, |headers, name| {
        headers.remove(name);
    });
}

/// As [`strip_hop_by_hop`], but keeps them as [`HopHeaders`].
pub(super) fn move_hop_by_hop(head: &mut Parts) {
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

//! Writes the head of the request that an upstream gets.
//!
//! Everything written comes from a type that cannot hold a line break, and the framing is our own.

use std::io::Write;
use std::net::IpAddr;

use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::{HeaderValue, Method};

use super::Manner;
use super::connection::Connection;
use super::paths::Paths;
use crate::api::Peer;
use crate::exchange::IncomingBody;

/// What is the same about a request whichever server gets it.
pub(super) struct RequestHead<'a> {
    pub manner: &'a Manner,
    pub paths: Paths<'a>,
    pub peer: &'a Peer,
    pub upgrade: Option<HeaderValue>,
}

impl RequestHead<'_> {
    /// `head` has no hop-by-hop headers left.
    pub fn write(
        &self,
        head: &Parts,
        upload: Option<&IncomingBody>,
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
        let keeps_host = !matches!(self.manner, Manner::Public { preserve_host: false, .. });
        put_header(output, "host", host.filter(|_| keeps_host).unwrap_or(authority.as_bytes()));
        let is_public = matches!(self.manner, Manner::Public { .. });
        for (name, value) in &head.headers {
            let name = name.as_str();
            let is_ours = matches!(name, "host" | "content-length" | "expect");
            if !(is_ours || (is_public && is_reserved(name))) {
                put_header(output, name, value.as_bytes());
            }
        }
        if is_public {
            self.write_forwarding(output, host, prefix.is_some());
        }
        if let Some(protocols) = &self.upgrade {
            put_header(output, "connection", b"upgrade");
            put_header(output, "upgrade", protocols.as_bytes());
        }
        match upload.map(IncomingBody::remaining) {
            Some(Some(length)) => drop(write!(output, "content-length: {length}\r\n")),
            Some(None) => put_header(output, "transfer-encoding", b"chunked"),
            None if expects_length(head) => put_header(output, "content-length", b"0"),
            None => {}
        }
        put(output, ["\r\n"]);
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
                put_address(output, client);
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

/// Whether an upstream would take this header for a proxy's word. CGI and WSGI read `_` as `-`,
/// and `Proxy` as the variable HTTP_PROXY.
fn is_reserved(name: &str) -> bool {
    let is_family = |name: &str| name.starts_with("x-forwarded-") || name == "x-real-ip";
    matches!(name, "forwarded" | "proxy")
        || is_family(name)
        || (name.starts_with('x') && name.contains('_') && is_family(&name.replace('_', "-")))
}

fn expects_length(head: &Parts) -> bool {
    matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        || head.headers.contains_key(CONTENT_LENGTH)
}

fn put<T: AsRef<[u8]>>(output: &mut Vec<u8>, pieces: impl IntoIterator<Item = T>) {
    pieces.into_iter().for_each(|piece| output.extend_from_slice(piece.as_ref()));
}

fn put_header(output: &mut Vec<u8>, name: &str, value: &[u8]) {
    put(output, [name.as_bytes(), b": ", value, b"\r\n"]);
}

fn put_address(output: &mut Vec<u8>, address: IpAddr) {
    // Writing to a vector cannot fail.
    let _ = write!(output, "{address}");
}

//! Which proxies a connector trusts, and what it believes of them.

use std::net::IpAddr;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Uri};

use super::forwarded;
use crate::api::Peer;
use crate::config::Networks;
use crate::config::{Result, Table};

/// A connector's keys about proxies. By default none is trusted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RealIpConfig {
    trusted: Networks,
    family: Family,
    forwarded_host: bool,
    proxy_protocol: bool,
}

/// The headers that are believed. A proxy sets one family and passes the other through unchecked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Family {
    #[default]
    XForwarded,
    Forwarded,
    Neither,
}

impl RealIpConfig {
    /// Reads its keys from the connector's own table.
    pub fn read(table: &mut Table) -> Result<Self> {
        let families = [
            ("x-forwarded", Family::XForwarded),
            ("forwarded", Family::Forwarded),
            ("none", Family::Neither),
        ];
        let proxy_protocol = table.get_or("proxy_protocol", false)?;
        // A balancer that passes bytes through leaves the client's own headers in place.
        let usual = if proxy_protocol { Family::Neither } else { Family::default() };
        let settings = Self {
            trusted: Networks::read(table, "trusted_proxies")?,
            family: table.choice("forwarded_headers", &families)?.unwrap_or(usual),
            forwarded_host: table.get_or("forwarded_host", false)?,
            proxy_protocol,
        };
        let needs_trust = [
            ("proxy_protocol", settings.proxy_protocol),
            ("forwarded_host", settings.forwarded_host),
            ("forwarded_headers", settings.family == Family::Forwarded),
        ];
        match needs_trust.iter().find(|(_, is_set)| *is_set && settings.trusted.is_empty()) {
            Some((key, _)) => {
                let fix = r#"list the proxy's addresses, as in trusted_proxies = ["127.0.0.1"]"#;
                Err(table.error(key, "needs `trusted_proxies`", fix))
            }
            None => Ok(settings),
        }
    }

    /// Whether this is a trusted proxy. `None` is the peer of a Unix socket.
    pub fn trusts(&self, address: Option<IpAddr>) -> bool {
        self.trusted.contains(address)
    }

    /// Whether every connection must come from a trusted proxy and start with a PROXY header.
    pub fn expects_proxy_header(&self) -> bool {
        self.proxy_protocol
    }

    /// If `peer` is a trusted proxy, makes it the client that the headers name. The `Host` header
    /// may then be replaced, and is to be checked if this gives true.
    #[inline]
    pub fn resolve(&self, head: &mut Parts, peer: &mut Peer) -> bool {
        let is_proxy = self.trusts(peer.address.map(|address| address.ip()));
        if is_proxy {
            self.believe(head, peer);
        }
        is_proxy
    }

    fn believe(&self, head: &mut Parts, peer: &mut Peer) {
        let trusted = |address| self.trusts(Some(address));
        let report = match self.family {
            Family::XForwarded => forwarded::x_forwarded(&head.headers, trusted),
            Family::Forwarded => forwarded::forwarded(&head.headers, trusted),
            Family::Neither => return,
        };
        peer.address = report.client.or(peer.address);
        if let Some(scheme) = report.scheme {
            peer.secure =
                [&b"https"[..], b"wss"].iter().any(|tls| scheme.eq_ignore_ascii_case(tls));
        }
        let host = report.host.filter(|_| self.forwarded_host);
        if let Some(host) = host.and_then(|host| HeaderValue::from_bytes(host).ok()) {
            if let Some(uri) = with_authority(&head.uri, &host) {
                head.uri = uri;
            }
            head.headers.insert(HOST, host);
        }
    }
}

/// An absolute target, as HTTP/2 always has, moved to `host`.
fn with_authority(uri: &Uri, host: &HeaderValue) -> Option<Uri> {
    uri.authority()?;
    let mut parts = uri.clone().into_parts();
    parts.authority = Some(Authority::try_from(host.as_bytes()).ok()?);
    Uri::from_parts(parts).ok()
}

//! Settings that requests are matched against: host names, networks and globs.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};

use super::{ConfigError, FromValue, ParseError, Table};

/// Such as `example.com`, `*.example.com` or `[::1]`: in lower case, with no port and no final dot.
#[derive(Clone, Debug, PartialEq)]
pub struct HostName(pub String);

impl HostName {
    /// What to tell someone whose text is not one.
    pub const FIX: &str =
        r#"write "example.com" or "*.example.com": no scheme or port, and in punycode"#;

    /// Whether it is `host`, or a wildcard that covers it.
    pub fn matches(&self, host: &str) -> bool {
        Self::keys_matching(host).any(|key| key == Self::key(&self.0))
    }

    /// What to file a name under in a map: a wildcard loses its star.
    pub fn key(name: &str) -> &str {
        name.trim_start_matches('*')
    }

    /// The [`key`](Self::key)s of the names that cover `host`, the most specific first: `host`
    /// itself, the wildcard that stands for one label, that for two, and so on.
    pub fn keys_matching(host: &str) -> impl Iterator<Item = &str> {
        std::iter::once(host).chain(host.match_indices('.').map(|(dot, _)| &host[dot..]))
    }
}

impl FromValue for HostName {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().trim_end_matches('.');
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let is_address = bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
        if is_address || text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label) {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(ParseError::new("is not a host name", Self::FIX))
    }
}

/// Networks and single addresses, and perhaps the peer of a Unix socket.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Networks(Vec<Network>);

#[derive(Clone, Debug, PartialEq)]
enum Network {
    Ip(IpNet),
    Unix,
}

impl Networks {
    /// Reads the list at `key`, which is empty if it is not set.
    pub fn read(table: &mut Table, key: &str) -> Result<Self, ConfigError> {
        table.list(key).map(Self)
    }

    /// Whether nothing is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `address` is listed. `None` is the peer of a Unix socket. An IPv4 client of an IPv6
    /// socket counts as IPv4.
    pub fn contains(&self, address: Option<IpAddr>) -> bool {
        self.0.iter().any(|network| match (network, address) {
            (Network::Ip(network), Some(address)) => network.contains(&address.to_canonical()),
            (Network::Unix, None) => true,
            _ => false,
        })
    }
}

impl FromValue for Network {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("unix") {
            return Ok(Self::Unix);
        }
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network.map_err(|_| {
            let fix = r#"write a list such as ["10.0.0.0/8", "127.0.0.1", "::1", "unix"]"#;
            ParseError::new("is not an address or a network", fix)
        })?;
        Ok(Self::Ip(mapped_ipv4(network).map_or(network, IpNet::V4)))
    }
}

/// The IPv4 network that `::ffff:a.b.c.d/n` stands for.
fn mapped_ipv4(network: IpNet) -> Option<Ipv4Net> {
    let IpNet::V6(network) = network else { return None };
    Ipv4Net::new(network.addr().to_ipv4_mapped()?, network.prefix_len().checked_sub(96)?).ok()
}

/// Whether `text` fits `pattern`, in which `*` is any text. `same` compares the parts between stars.
pub fn matches_glob(pattern: &str, text: &[u8], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    let mut pieces = pattern.as_bytes().split(|&byte| byte == b'*');
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else { return same(first, text) };
    let Some(length) = text.len().checked_sub(first.len() + last.len()) else { return false };
    let (start, rest) = text.split_at(first.len());
    let (mut middle, end) = rest.split_at(length);
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match middle.windows(piece.len()).position(|window| same(piece, window)) {
            Some(at) => middle = &middle[at + piece.len()..],
            None => return false,
        }
    }
    same(first, start) && same(last, end)
}

//! A list of networks, as the conf file gives it.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::config::{self, FromValue, ParseError, Table};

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
    pub fn read(table: &mut Table, key: &str) -> config::Result<Self> {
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

//! The header that the PROXY protocol, version 1 or 2, puts at the start of a connection.

use std::fmt;
use std::net::SocketAddr;

use ppp::{PartialResult, v1, v2};

/// The most bytes that [`parse_header`] asks for. It leaves room for version 2's extensions.
pub const LONGEST_PROXY_HEADER: usize = 4096;

/// The specification's limit for version 1.
const LONGEST_LINE: usize = 107;

/// A whole PROXY header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyHeader {
    /// How many bytes it takes up.
    pub length: usize,
    /// The client. `None` if the proxy speaks for itself, as in a health check, or gives no IP.
    pub source: Option<SocketAddr>,
}

/// A connection did not start with a PROXY header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadProxyHeader;

impl fmt::Display for BadProxyHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the connection does not start with a valid PROXY protocol header")
    }
}

impl std::error::Error for BadProxyHeader {}

/// Parses the first bytes of a connection. `None` asks for more of them.
pub fn parse_header(bytes: &[u8]) -> Result<Option<ProxyHeader>, BadProxyHeader> {
    if bytes.starts_with(b"P") { parse_text(bytes) } else { parse_binary(bytes) }
}

fn parse_text(bytes: &[u8]) -> Result<Option<ProxyHeader>, BadProxyHeader> {
    let bytes = &bytes[..bytes.len().min(LONGEST_LINE)];
    // `ppp` takes some unfinished lines for wrong ones, so it is given only a whole line.
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
        let plausible = bytes.iter().zip(b"PROXY ").all(|(found, wanted)| found == wanted);
        return (plausible && bytes.len() < LONGEST_LINE).then_some(None).ok_or(BadProxyHeader);
    };
    let header = v1::Header::try_from(&bytes[..=end]).map_err(|_| BadProxyHeader)?;
    let source = match header.addresses {
        v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Tcp6(ends) => {
            Some((ends.source_address.to_canonical(), ends.source_port).into())
        }
        v1::Addresses::Unknown => None,
    };
    Ok(Some(ProxyHeader { length: end + 1, source }))
}

fn parse_binary(bytes: &[u8]) -> Result<Option<ProxyHeader>, BadProxyHeader> {
    let bytes = &bytes[..bytes.len().min(LONGEST_PROXY_HEADER)];
    let header = match v2::Header::try_from(bytes) {
        Ok(header) => header,
        Err(error) if error.is_incomplete() && bytes.len() < LONGEST_PROXY_HEADER => {
            return Ok(None);
        }
        Err(_) => return Err(BadProxyHeader),
    };
    let source = match header.addresses {
        _ if header.command == v2::Command::Local => None,
        v2::Addresses::IPv4(ends) => Some((ends.source_address, ends.source_port).into()),
        v2::Addresses::IPv6(ends) => {
            Some((ends.source_address.to_canonical(), ends.source_port).into())
        }
        v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
    };
    Ok(Some(ProxyHeader { length: header.len(), source }))
}

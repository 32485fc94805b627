//! The header that the PROXY protocol, version 1 or 2, puts at the start of a connection.

use std::net::SocketAddr;

use ppp::{PartialResult, v1, v2};

/// The most bytes that [`parse_header`] asks for. It leaves room for version 2's extensions.
pub const LONGEST_PROXY_HEADER: usize = 4096;

/// The specification's limit for version 1.
const MAX_V1_LINE: usize = 107;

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

/// Parses the first bytes of a connection. `None` asks for more of them.
pub fn parse_header(bytes: &[u8]) -> Result<Option<ProxyHeader>, BadProxyHeader> {
    if bytes.starts_with(b"P") { parse_text(bytes) } else { parse_binary(bytes) }
}

fn parse_text(bytes: &[u8]) -> Result<Option<ProxyHeader>, BadProxyHeader> {
    let bytes = &bytes[..bytes.len().min(MAX_V1_LINE)];
    // `ppp` takes some unfinished lines for wrong ones, so it is given only a whole line.
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
        let is_prefix = bytes.iter().zip(b"PROXY ").all(|(found, wanted)| found == wanted);
        return if is_prefix && bytes.len() < MAX_V1_LINE { Ok(None) } else { Err(BadProxyHeader) };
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

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

    use fastrand::Rng;

    use super::*;

    fn version_2(command: u8, family: u8, payload: &[u8]) -> Vec<u8> {
        let length = u16::try_from(payload.len()).unwrap().to_be_bytes();
        [v2::PROTOCOL_PREFIX, &[0x20 | command, family], &length, payload].concat()
    }

    /// A valid header, and the source that it names.
    fn random_header(rng: &mut Rng) -> (Vec<u8>, Option<SocketAddr>) {
        let (ip, octets, digit, family): (IpAddr, Vec<u8>, _, _) = if rng.bool() {
            let ip = Ipv4Addr::from_bits(rng.u32(..));
            (ip.into(), ip.octets().into(), 4, 0x11)
        } else {
            let ip = Ipv6Addr::from_bits(rng.u128(..));
            (ip.into(), ip.octets().into(), 6, 0x21)
        };
        let port = rng.u16(..);
        let source = Some(SocketAddr::new(ip, port));
        let padding = [4, 0, 1, 0].repeat(rng.usize(..20));
        let payload = [&octets, &octets, &port.to_be_bytes()[..], &[0, 80], &padding].concat();
        match rng.u8(..4) {
            0 => (format!("PROXY TCP{digit} {ip} {ip} {port} 80\r\n").into(), source),
            1 => (b"PROXY UNKNOWN\r\n".into(), None),
            2 => (version_2(1, family, &payload), source),
            _ => (version_2(0, family, &payload), None),
        }
    }

    #[test]
    fn a_proxy_header_is_read_however_it_is_split() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..500 {
            let (header, source) = random_header(&mut rng);
            let stream = [&header[..], b"\x16\x03\xff\r\nGET /"].concat();
            for end in 0..=stream.len() {
                let whole =
                    (end >= header.len()).then_some(ProxyHeader { length: header.len(), source });
                assert_eq!(parse_header(&stream[..end]), Ok(whole), "{:?}", &stream[..end]);
            }
        }
    }

    #[test]
    fn a_damaged_proxy_header_is_decided_within_the_limit() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..5000 {
            let (mut bytes, _) = random_header(&mut rng);
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            bytes.resize(LONGEST_PROXY_HEADER, rng.u8(..));
            assert_ne!(parse_header(&bytes), Ok(None), "{:?}", &bytes[..120]);
        }
        for request in ["GET / HTTP/1.1", "POST", "PRI * HTTP/2.0", "\x16\x03\x01"] {
            assert!(parse_header(request.as_bytes()).is_err(), "{request}");
        }
    }
}

//! The head of a request or a response, or trailers, as it crosses to or from an async app.
//!
//! It is a run of fields: a tag, a length of four bytes, and the value. Released libraries read
//! these tags, so they never change. A reader passes over one that it does not know.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Peer, RequestId, User};

pub mod tag {
    /// A header's name. Its `VALUE` follows.
    pub const NAME: u8 = 1;
    pub const VALUE: u8 = 2;
    /// The whole body.
    pub const BODY: u8 = 3;
    /// The length of a body that streams, as eight bytes.
    pub const LENGTH: u8 = 4;
    /// Two bytes.
    pub const STATUS: u8 = 5;
    pub const METHOD: u8 = 6;
    /// One byte: a position in `HTTP_VERSIONS`.
    pub const VERSION: u8 = 7;
    /// The path and query, without the app's prefix.
    pub const TARGET: u8 = 8;
    /// The whole target, if it is more than that.
    pub const URI: u8 = 9;
    /// The client asks for another protocol, and the body is what it sends after a 101.
    pub const UPGRADE: u8 = 10;
    /// Two bytes of port, and then 4 or 16 of address.
    pub(super) const ADDRESS: u8 = 11;
    pub(super) const SECURE: u8 = 12;
    pub(super) const CERTIFICATE: u8 = 13;
    pub(super) const USER: u8 = 14;
    pub(super) const ROLE: u8 = 15;
    /// An encoded `RequestId`.
    pub const REQUEST_ID: u8 = 16;
    /// Two bytes: the number of the route that made a response.
    pub const ROUTE: u8 = 17;
}

/// Adds a field.
#[inline]
pub fn put(head: &mut Vec<u8>, tag: u8, value: &[u8]) {
    let [a, b, c, d] = (value.len() as u32).to_le_bytes();
    head.extend_from_slice(&[tag, a, b, c, d]);
    head.extend_from_slice(value);
}

/// Adds a field whose value is in several parts.
#[cfg(feature = "server")]
pub fn put_parts(head: &mut Vec<u8>, tag: u8, parts: &[&str]) {
    let [a, b, c, d] = (parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_le_bytes();
    head.extend_from_slice(&[tag, a, b, c, d]);
    parts.iter().for_each(|part| head.extend_from_slice(part.as_bytes()));
}

/// Copies a head that is only lent. A few heads in a row share one allocation.
pub fn keep(head: &[u8]) -> Bytes {
    const SHARED_SIZE: usize = 2048;
    thread_local! {
        static SPARE: RefCell<BytesMut> = RefCell::new(BytesMut::new());
    }
    SPARE.with_borrow_mut(|spare| {
        if spare.capacity() < head.len() {
            *spare = BytesMut::with_capacity(head.len().max(SHARED_SIZE));
        }
        spare.extend_from_slice(head);
        spare.split().freeze()
    })
}

/// Each field's tag and value.
pub fn fields(mut head: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, a, b, c, d], rest) = head.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
        head = rest;
        Some((tag, value))
    })
}

pub fn request_id(head: &[u8]) -> Option<RequestId> {
    RequestId::decode(fields(head).find(|(tag, _)| *tag == tag::REQUEST_ID)?.1)
}

pub fn put_headers<'a>(
    head: &mut Vec<u8>,
    headers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    for (name, value) in headers {
        put(head, tag::NAME, name.as_ref());
        put(head, tag::VALUE, value.as_bytes());
    }
}

/// Adds the header whose `name` and `value` are fields of `head`. They came out of such a map, so
/// they are valid and they fit.
pub fn read_header(headers: &mut HeaderMap, head: &Bytes, name: &[u8], value: &[u8]) {
    // Nearly every head has these, and comparing costs less than parsing.
    let name = match name {
        b"host" => Ok(HOST),
        b"content-type" => Ok(CONTENT_TYPE),
        b"content-length" => Ok(CONTENT_LENGTH),
        _ => HeaderName::from_bytes(name),
    };
    if let (Ok(name), Ok(value)) = (name, HeaderValue::from_maybe_shared(head.slice_ref(value))) {
        let _ = headers.try_append(name, value);
    }
}

pub fn encode_trailers(trailers: &HeaderMap) -> Bytes {
    let mut encoded = Vec::new();
    put_headers(&mut encoded, trailers);
    encoded.into()
}

pub fn decode_trailers(encoded: &Bytes) -> HeaderMap {
    let (mut trailers, mut name) = (HeaderMap::new(), &[][..]);
    for (tag, value) in fields(encoded) {
        match tag {
            tag::NAME => name = value,
            tag::VALUE => read_header(&mut trailers, encoded, name, value),
            _ => {}
        }
    }
    trailers
}

/// It takes the struct apart in full, so that a new field does not compile until it crosses too.
#[cfg(feature = "server")]
pub fn put_peer(head: &mut Vec<u8>, Peer { address, secure, certificate, user }: &Peer) {
    if let Some(address) = address {
        let mut value = [0; 18];
        value[..2].copy_from_slice(&address.port().to_le_bytes());
        let length = match address.ip() {
            IpAddr::V4(ip) => (value[2..6].copy_from_slice(&ip.octets()), 6).1,
            IpAddr::V6(ip) => (value[2..].copy_from_slice(&ip.octets()), 18).1,
        };
        put(head, tag::ADDRESS, &value[..length]);
    }
    if *secure {
        put(head, tag::SECURE, b"");
    }
    if let Some(certificate) = certificate {
        put(head, tag::CERTIFICATE, certificate);
    }
    if let Some(User { name, roles }) = user.as_deref() {
        put(head, tag::USER, name.as_bytes());
        roles.iter().for_each(|role| put(head, tag::ROLE, role.as_bytes()));
    }
}

/// Takes in one field of the peer. It ignores any other.
pub fn read_peer(Peer { address, secure, certificate, user }: &mut Peer, tag: u8, value: &[u8]) {
    let text = || String::from_utf8_lossy(value).into_owned();
    match (tag, user) {
        (tag::ADDRESS, _) => *address = socket_address(value),
        (tag::SECURE, _) => *secure = true,
        (tag::CERTIFICATE, _) => *certificate = Some(value.into()),
        (tag::USER, user) => *user = Some(Arc::new(User { name: text(), roles: Vec::new() })),
        (tag::ROLE, Some(user)) => Arc::make_mut(user).roles.push(text()),
        _ => {}
    }
}

fn socket_address(value: &[u8]) -> Option<SocketAddr> {
    let (port, ip) = value.split_first_chunk()?;
    let ip = <[u8; 4]>::try_from(ip).map(IpAddr::from);
    let ip = ip.or_else(|_| <[u8; 16]>::try_from(&value[2..]).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip, u16::from_le_bytes(*port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_and_headers_survive_beside_an_unknown_field() {
        for address in ["[::1]:4000", "10.1.2.3:65535"] {
            let sent = Peer {
                address: address.parse().ok(),
                secure: true,
                certificate: Some([0, 0xff].into()),
                user: Some(Arc::new(User {
                    name: "é".into(), roles: vec!["a".into(), "".into()]
                })),
            };
            let mut headers = HeaderMap::new();
            for value in [&b"caf\xe9"[..], b""] {
                headers.append("x-a", HeaderValue::from_bytes(value).unwrap());
            }
            let mut head = Vec::new();
            put(&mut head, 200, b"from a later release");
            put_peer(&mut head, &sent);
            put_headers(&mut head, &headers);
            let mut received = Peer::default();
            fields(&head).for_each(|(tag, value)| read_peer(&mut received, tag, value));
            assert_eq!(format!("{received:?}"), format!("{sent:?}"));
            assert_eq!(decode_trailers(&head.into()), headers);
        }
    }
}

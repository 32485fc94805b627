//! Parses the head of an upstream's reply, and works out how its body is framed (RFC 9112, 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::error::UpstreamError;
use super::framing::Framing;
use super::hop;
use crate::exchange::headers::{has_token, items};

const MAX_HEAD_SIZE: usize = 64 << 10;
const MAX_HEADERS: usize = 256;

/// What the head of an upstream's final reply says, besides its headers.
pub struct ReplyHead {
    /// Never an interim one.
    pub status: StatusCode,
    /// `None` for a reply that only describes its body, as one to HEAD does.
    pub framing: Option<Framing>,
    /// Whether the upstream will take another request after this one.
    pub keeps_alive: bool,
}

impl ReplyHead {
    /// Takes interim heads and the final one from `input`. `None` if more is needed.
    pub fn take(
        input: &mut Bytes,
        method: &Method,
        headers: &mut HeaderMap,
        may_upgrade: bool,
    ) -> Result<Option<Self>, UpstreamError> {
        while let Some((status, is_http11)) = parse(input, headers)? {
            if status == StatusCode::SWITCHING_PROTOCOLS && !may_upgrade {
                return Err(UpstreamError::Malformed("a 101 that was not asked for"));
            }
            if !matches!(status.as_u16(), 100 | 102..200) {
                return Self::from_final(status, is_http11, method, headers).map(Some);
            }
        }
        Ok(None)
    }

    fn from_final(
        status: StatusCode,
        is_http11: bool,
        method: &Method,
        headers: &mut HeaderMap,
    ) -> Result<Self, UpstreamError> {
        let mut keeps_alive = is_http11 && !has_token(headers, CONNECTION, "close");
        let framing = if matches!(status.as_u16(), 101 | 204 | 304) {
            Framing::Length(0)
        } else if headers.contains_key(TRANSFER_ENCODING) {
            // With both framings, what follows on the connection cannot be trusted.
            keeps_alive &= headers.remove(CONTENT_LENGTH).is_none();
            chunked(headers)?
        } else {
            declared_length(headers)?.map_or(Framing::UntilClose, Framing::Length)
        };
        if status == StatusCode::SWITCHING_PROTOCOLS {
            let protocol = headers.remove(UPGRADE);
            hop::strip(headers);
            headers.insert(
                UPGRADE,
                protocol.ok_or(UpstreamError::Malformed("a 101 with no protocol"))?,
            );
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        } else {
            hop::strip(headers);
        }
        let framing = (method != Method::HEAD).then_some(framing);
        keeps_alive &= framing != Some(Framing::UntilClose);
        Ok(Self { status, framing, keeps_alive })
    }
}

/// Takes one head from `input`, if it is all there. Gives its status and whether it is HTTP/1.1.
fn parse(
    input: &mut Bytes,
    headers: &mut HeaderMap,
) -> Result<Option<(StatusCode, bool)>, UpstreamError> {
    use UpstreamError::Malformed;
    if input.is_empty() {
        return Ok(None);
    }
    let mut fields = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut []);
    let allowed = &input[..input.len().min(MAX_HEAD_SIZE)];
    let parser = httparse::ParserConfig::default();
    let length = match parser.parse_response_with_uninit_headers(&mut head, allowed, &mut fields) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if allowed.len() < MAX_HEAD_SIZE => return Ok(None),
        Ok(httparse::Status::Partial) => return Err(Malformed("a head of over 64 KiB")),
        Err(httparse::Error::TooManyHeaders) => return Err(Malformed("over 256 headers")),
        Err(_) => return Err(Malformed("something that is not an HTTP/1 reply")),
    };
    let status = head.code.and_then(|code| StatusCode::from_u16(code).ok());
    let summary = (status.ok_or(Malformed("a bad status"))?, head.version == Some(1));
    headers.clear();
    for field in head.headers {
        let name = HeaderName::from_bytes(field.name.as_bytes()).ok();
        let value = HeaderValue::from_maybe_shared(input.slice_ref(field.value)).ok();
        let (name, value) = name.zip(value).ok_or(Malformed("a bad header"))?;
        headers.append(name, value);
    }
    input.advance(length);
    Ok(Some(summary))
}

fn chunked(headers: &HeaderMap) -> Result<Framing, UpstreamError> {
    let mut codings = items(headers, TRANSFER_ENCODING);
    match (codings.next(), codings.next()) {
        (Some(only), None) if only.eq_ignore_ascii_case(b"chunked") => Ok(Framing::ChunkSize),
        _ => Err(UpstreamError::Malformed("a transfer coding other than chunked")),
    }
}

fn declared_length(headers: &HeaderMap) -> Result<Option<u64>, UpstreamError> {
    let mut lengths = items(headers, CONTENT_LENGTH);
    let Some(first) = lengths.next() else { return Ok(None) };
    let is_plain = first.iter().all(u8::is_ascii_digit) && lengths.all(|other| other == first);
    let length = str::from_utf8(first).ok().filter(|_| is_plain).and_then(|text| text.parse().ok());
    length.map(Some).ok_or(UpstreamError::Malformed("a bad Content-Length"))
}

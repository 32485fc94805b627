//! Builds the access log's line for one request.
//!
//! A [`Draft`] copies, already escaped, what the pattern needs from each head as it passes, and so
//! pins no buffer of the connection. A [`Printer`] joins that with the outcome.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use http::header::{CONNECTION, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version, request, response};
use jiff::tz::TimeZone;

use super::escape;
use super::pattern::{Pattern, PeerField, Piece, ReplyField, RequestField};
use super::time_format::{Moment, TimePiece};
use crate::api::Peer;
use crate::exchange::headers::{cookies, has_token, split_port};

/// The status of a request that got no reply, as nginx logs it.
const ABANDONED: u16 = 499;
/// A draft that has grown past this many bytes is freed, not reused.
const LARGE_DRAFT: usize = 2048;

/// What the access log can say of a connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionInfo {
    /// Unique within the server.
    pub id: u64,
    /// The server's end. A Unix socket has none.
    pub local: Option<SocketAddr>,
    /// The other end, which may be a proxy.
    pub socket_peer: Option<SocketAddr>,
}

/// How a request ended.
pub(super) struct Outcome {
    pub(super) status: Option<StatusCode>,
    pub(super) bytes: u64,
    pub(super) completed: bool,
    pub(super) took: Duration,
}

#[derive(Default)]
pub(super) struct Draft {
    text: Vec<u8>,
    /// Where in `text` each of the pattern's slots is, if it has a value.
    slots: Vec<Option<Range<usize>>>,
    /// Whether either head ends the connection. Kept only for a pattern that tells.
    closes: bool,
}

type Escape = fn(&mut Vec<u8>, &[u8]);

impl Draft {
    pub(super) fn begin(
        &mut self,
        pattern: &Pattern,
        head: Option<&request::Parts>,
        peer: &Peer,
        connection: &ConnectionInfo,
    ) {
        self.text.clear();
        self.slots.clear();
        self.slots.resize(pattern.slots, None);
        self.closes = pattern.tells_ending && head.is_none_or(asks_to_close);
        for (slot, field) in &pattern.of_request {
            self.fill(*slot, |out| request_field(out, field, pattern, head, connection));
        }
        self.identify(pattern, peer);
    }

    pub(super) fn identify(&mut self, pattern: &Pattern, peer: &Peer) {
        for (slot, field) in &pattern.of_peer {
            self.fill(*slot, |out| {
                match field {
                    PeerField::Address => address(out, peer.address?),
                    PeerField::Port => number(out, peer.address?.port().into()),
                    PeerField::User => escape::characters(out, peer.user.as_ref()?.name.as_bytes()),
                }
                Some(())
            });
        }
    }

    pub(super) fn replied(&mut self, pattern: &Pattern, head: &response::Parts, began: Instant) {
        self.closes |= pattern.tells_ending && has_token(&head.headers, CONNECTION, "close");
        for (slot, field) in &pattern.of_reply {
            self.fill(*slot, |out| {
                match field {
                    ReplyField::Header(name) => header(out, &head.headers, name, escaper(pattern)),
                    ReplyField::MillisecondsToHead => {
                        number(out, began.elapsed().as_millis() as u64);
                    }
                }
                Some(())
            });
        }
    }

    pub(super) fn is_worth_keeping(&self) -> bool {
        self.text.capacity() <= LARGE_DRAFT
    }

    /// The slot has no value if `write` gives `None` or writes nothing.
    fn fill(&mut self, slot: usize, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) {
        let start = self.text.len();
        let written = write(&mut self.text).map(|()| start..self.text.len());
        self.slots[slot] = written.filter(|range| !range.is_empty());
    }
}

fn request_field(
    out: &mut Vec<u8>,
    field: &RequestField,
    pattern: &Pattern,
    head: Option<&request::Parts>,
    connection: &ConnectionInfo,
) -> Option<()> {
    let escape = escaper(pattern);
    match field {
        RequestField::Line => {
            let head = head?;
            // A method is a token, which needs no escaping.
            out.extend_from_slice(head.method.as_str().as_bytes());
            out.push(b' ');
            let target = head.uri.path_and_query().map(|target| target.as_str());
            let target = target.or_else(|| head.uri.authority().map(|target| target.as_str()));
            escape(out, target.unwrap_or("-").as_bytes());
            out.push(b' ');
            out.extend_from_slice(protocol(head.version));
        }
        RequestField::Method => out.extend_from_slice(head?.method.as_str().as_bytes()),
        RequestField::Path => escape(out, head?.uri.path().as_bytes()),
        RequestField::Query => escape(out, head?.uri.query()?.as_bytes()),
        RequestField::Protocol => out.extend_from_slice(protocol(head?.version)),
        RequestField::Host => escape(out, host(head?)?),
        RequestField::Header(name) => header(out, &head?.headers, name, escape),
        RequestField::Cookie(name) => join(out, cookies(&head?.headers, name), escape),
        RequestField::SocketPeer => address(out, connection.socket_peer?),
        RequestField::LocalAddress => address(out, connection.local?),
        RequestField::LocalPort => number(out, connection.local?.port().into()),
        RequestField::ConnectionId => number(out, connection.id),
    }
    Some(())
}

fn escaper(pattern: &Pattern) -> Escape {
    if pattern.json { escape::characters } else { escape::bytes }
}

fn protocol(version: Version) -> &'static [u8] {
    match version {
        Version::HTTP_11 => b"HTTP/1.1",
        Version::HTTP_2 => b"HTTP/2.0",
        Version::HTTP_10 => b"HTTP/1.0",
        _ => b"-",
    }
}

/// The host that the client asked for, without its port.
fn host(head: &request::Parts) -> Option<&[u8]> {
    if let Some(host) = head.uri.host() {
        return Some(host.as_bytes());
    }
    Some(split_port(head.headers.get(HOST)?.as_bytes()).0)
}

fn asks_to_close(head: &request::Parts) -> bool {
    has_token(&head.headers, CONNECTION, "close")
        || (head.version == Version::HTTP_10 && !has_token(&head.headers, CONNECTION, "keep-alive"))
}

fn header(out: &mut Vec<u8>, headers: &HeaderMap, name: &HeaderName, escape: Escape) {
    join(out, headers.get_all(name).into_iter().map(HeaderValue::as_bytes), escape);
}

fn join<'a>(out: &mut Vec<u8>, values: impl Iterator<Item = &'a [u8]>, escape: Escape) {
    for (index, value) in values.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        escape(out, value);
    }
}

fn address(out: &mut Vec<u8>, address: SocketAddr) {
    match address.ip().to_canonical() {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                number(out, octet.into());
                out.push(b'.');
            }
            out.pop();
        }
        // Writing to a vector cannot fail.
        IpAddr::V6(address) => _ = write!(out, "{address}"),
    }
}

/// Several times quicker than `write!` for the short numbers of a line.
fn number(out: &mut Vec<u8>, mut value: u64) {
    let start = out.len();
    loop {
        out.push(b'0' + (value % 10) as u8);
        value /= 10;
        if value == 0 {
            return out[start..].reverse();
        }
    }
}

fn milliseconds(out: &mut Vec<u8>, time: Duration) {
    out.extend([100, 10, 1].map(|place| b'0' + (time.subsec_millis() / place % 10) as u8));
}

/// One thread's means to print lines in one pattern.
pub(super) struct Printer {
    line: Vec<u8>,
    zone: TimeZone,
    /// For each piece that is a calendar time, the second last printed and its text.
    calendars: Vec<(Option<u64>, String)>,
}

impl Printer {
    pub(super) fn new(pattern: &Pattern, zone: TimeZone) -> Self {
        Self { line: Vec::new(), zone, calendars: vec![Default::default(); pattern.pieces.len()] }
    }

    pub(super) fn print(&mut self, pattern: &Pattern, draft: &Draft, outcome: &Outcome) -> &[u8] {
        let Outcome { status, bytes, completed, took } = *outcome;
        let ended = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let out = &mut self.line;
        out.clear();
        for (piece, (second, text)) in pattern.pieces.iter().zip(&mut self.calendars) {
            match piece {
                Piece::Literal(literal) => match literal.as_bytes() {
                    [byte] => out.push(*byte),
                    literal => out.extend_from_slice(literal),
                },
                Piece::Slot(slot) => match (draft.slots[*slot].clone(), pattern.json) {
                    (Some(value), false) => out.extend_from_slice(&draft.text[value]),
                    (None, false) => out.push(b'-'),
                    (Some(value), true) => {
                        out.push(b'"');
                        out.extend_from_slice(&draft.text[value]);
                        out.push(b'"');
                    }
                    (None, true) => out.extend_from_slice(b"null"),
                },
                Piece::Query(slot) => {
                    if let Some(value) = draft.slots[*slot].clone() {
                        out.push(b'?');
                        out.extend_from_slice(&draft.text[value]);
                    }
                }
                Piece::Time(moment, piece) => {
                    let time = match moment {
                        Moment::Begin => ended.saturating_sub(took),
                        Moment::End => ended,
                    };
                    match piece {
                        TimePiece::EpochSeconds => number(out, time.as_secs()),
                        TimePiece::Milliseconds => milliseconds(out, time),
                        TimePiece::Calendar(format) => {
                            if second.replace(time.as_secs()) != Some(time.as_secs()) {
                                *text = calendar(format, time, &self.zone);
                            }
                            out.extend_from_slice(text.as_bytes());
                        }
                    }
                }
                Piece::Status => number(out, status.map_or(ABANDONED, u16::from).into()),
                Piece::BytesOrDash if bytes == 0 => out.push(b'-'),
                Piece::Bytes | Piece::BytesOrDash => number(out, bytes),
                Piece::Duration(unit) => number(out, took.as_nanos() as u64 / unit),
                Piece::FractionalSeconds => {
                    number(out, took.as_secs());
                    out.push(b'.');
                    milliseconds(out, took);
                }
                Piece::Ending if !completed => out.push(b'X'),
                Piece::Ending => out.push(if draft.closes { b'-' } else { b'+' }),
            }
        }
        out
    }
}

#[cold]
fn calendar(format: &str, since_epoch: Duration, zone: &TimeZone) -> String {
    let time = jiff::Timestamp::from_second(since_epoch.as_secs() as i64).unwrap_or_default();
    time.to_zoned_datetime(zone.clone()).strftime(format).to_string()
}

//! Copies bytes both ways after an upgrade, until both sides close, all is silent, or the app retires.
//!
//! On a WebSocket it follows where frames end, and no more, so that at retirement each side can be
//! sent a close frame between two of the other's.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join;
use http::HeaderMap;
use http::header::UPGRADE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::Seat;
use super::call::Call;
use crate::exchange::headers::has_token;
use crate::exchange::{InFlight, Protocol, Tunnel};

/// A read asks for the first of these, or for the second while data is pouring in.
const SMALL_READ: usize = 2 << 10;
const LARGE_READ: usize = 64 << 10;
/// The time allowed at retirement for frames under way and for the closing handshake.
const GRACE: Duration = Duration::from_secs(2);

/// Close frames with status 1001, "going away". A client's is masked, here with zeroes.
const SERVER_GOING_AWAY: &[u8] = &[0x88, 0x02, 0x03, 0xe9];
const CLIENT_GOING_AWAY: &[u8] = &[0x88, 0x82, 0, 0, 0, 0, 0x03, 0xe9];

/// What takes over the client's connection, given the headers of the upstream's 101.
pub(super) fn open(call: Call, headers: &HeaderMap, seat: Seat) -> Protocol {
    let is_websocket = has_token(headers, UPGRADE, "websocket");
    Box::new(move |Tunnel { stream, early }| {
        Box::pin(async move {
            let upstream = call.into_connection();
            let (mut server, server_early) = (upstream.stream, upstream.input);
            let (from_server, to_server) = server.split();
            let (from_client, to_client) = tokio::io::split(stream);
            let pump =
                Pump { in_flight: seat.1.clone(), is_websocket, last_heard: Instant::now().into() };
            let both = try_join(
                pump.run(server_early, from_server, to_client, SERVER_GOING_AWAY),
                pump.run(early, from_client, to_server, CLIENT_GOING_AWAY),
            );
            tokio::select! {
                _ = both => {}
                () = pump.silence(seat.0.limits.stream_timeout) => {}
                () = async { pump.in_flight.draining().await; sleep(GRACE).await } => {}
            }
            drop(seat);
        })
    })
}

/// What the two directions share.
struct Pump {
    in_flight: InFlight,
    is_websocket: bool,
    last_heard: Cell<Instant>,
}

impl Pump {
    /// Copies one direction, starting with `early`, and passes its close on.
    async fn run(
        &self,
        early: Bytes,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        going_away: &[u8],
    ) -> io::Result<()> {
        let mut frames = self.is_websocket.then(Frames::default);
        let mut buffer = BytesMut::from(&{ early }[..]);
        let mut retired = std::pin::pin!(self.in_flight.draining());
        loop {
            let is_retiring = self.in_flight.is_draining();
            let passed =
                frames.as_mut().map_or(buffer.len(), |frames| frames.pass(&buffer, is_retiring));
            to.write_all(&buffer[..passed]).await?;
            to.flush().await?;
            if is_retiring && frames.as_ref().is_none_or(Frames::is_between) {
                if self.is_websocket {
                    to.write_all(going_away).await?;
                }
                to.shutdown().await?;
                // Closing over unread input would send a reset, which can destroy what was sent.
                return tokio::io::copy(&mut from, &mut tokio::io::sink()).await.map(drop);
            }
            let size = if passed >= SMALL_READ { LARGE_READ } else { SMALL_READ };
            buffer.clear();
            if buffer.capacity() != size {
                buffer = BytesMut::with_capacity(size);
            }
            tokio::select! {
                biased;
                () = &mut retired, if !is_retiring => {}
                length = from.read_buf(&mut buffer) => match length? {
                    0 => return to.shutdown().await,
                    _ => self.last_heard.set(Instant::now()),
                },
            }
        }
    }

    async fn silence(&self, allowed: Duration) {
        while self.last_heard.get().elapsed() < allowed {
            sleep_until(self.last_heard.get() + allowed).await;
        }
    }
}

/// Follows the boundaries of WebSocket frames (RFC 6455, 5.2).
#[derive(Default)]
struct Frames {
    /// As much of a frame's header as has passed, up to its masking key.
    header: Vec<u8>,
    /// What is left of the frame after that.
    left: u64,
}

impl Frames {
    fn is_between(&self) -> bool {
        self.header.is_empty() && self.left == 0
    }

    /// Follows `bytes`, or with `stops` only up to the next boundary, and says how many it took.
    fn pass(&mut self, bytes: &[u8], stops: bool) -> usize {
        let mut passed = 0;
        while passed < bytes.len() && !(stops && self.is_between()) {
            if self.left > 0 {
                let skipped = self.left.min((bytes.len() - passed) as u64);
                self.left -= skipped;
                passed += skipped as usize;
                continue;
            }
            self.header.push(bytes[passed]);
            passed += 1;
            let [_, second, extended @ ..] = &self.header[..] else { continue };
            let length = match (second & 0x7f, extended.len()) {
                (126, 2) | (127, 8) => {
                    extended.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
                }
                (126 | 127, _) => continue,
                (short, _) => short.into(),
            };
            self.left = length.saturating_add(if second & 0x80 == 0 { 0 } else { 4 });
            self.header.clear();
        }
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_ends_where_its_header_says_wherever_it_is_split() {
        let headers: [(&[u8], usize); 4] = [
            (&[0x89, 0], 0),
            (&[0x81, 0x85], 4 + 5),
            (&[0x82, 126, 1, 2], 258),
            (&[0x82, 0xff, 0, 0, 0, 0, 0, 1, 0, 0], 4 + 65_536),
        ];
        for (header, rest) in headers {
            let length = header.len() + rest;
            let wire = [header, &vec![0xff; rest + 20]].concat();
            for split in 1..length.min(20) {
                let mut frames = Frames::default();
                assert_eq!(frames.pass(&wire[..split], false), split);
                assert_eq!(frames.pass(&wire[split..], true), length - split);
                assert!(frames.is_between());
            }
        }
    }
}

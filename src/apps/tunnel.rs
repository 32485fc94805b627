//! Copies bytes both ways after an upgrade, until both sides close or are idle, or the app drains.
//!
//! On a WebSocket it tracks where frames end, so that a drain can send each side a close frame
//! between two of the other's.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::io::{self, Cursor};
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Version};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;

use crate::exchange::headers::{has_token, items};
use crate::exchange::{ConnectionHandle, Exchange, InFlight, LazyTimer, Tunnel, timeout};

/// A read asks for the first of these, or for the second after a read that got as much.
const SMALL_READ: usize = 2 << 10;
const LARGE_READ: usize = 64 << 10;
/// The time allowed in a drain for frames under way and for the closing handshake.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a client may be silent once the server has closed its side.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_FRAME_HEADER: usize = 14;

/// Close frames with status 1001, "going away". A client's is masked, here with zeroes.
const SERVER_GOING_AWAY: &[u8] = &[0x88, 0x02, 0x03, 0xe9];
const CLIENT_GOING_AWAY: &[u8] = &[0x88, 0x82, 0, 0, 0, 0, 0x03, 0xe9];
/// A client's pong that answers no ping, which RFC 6455 allows as a sign of life.
const CLIENT_PONG: &[u8] = &[0x8a, 0x80, 0, 0, 0, 0];
const PONG_INTERVAL: Duration = Duration::from_millis(500);

/// The protocols that the client asks for, if an upgrade is allowed. One to another version of HTTP
/// is not: later requests in that tunnel would reach the app without passing the filters.
pub(super) fn requested_upgrade(exchange: &Exchange) -> Option<HeaderValue> {
    let headers = &exchange.head.headers;
    let protocols = headers.get(UPGRADE)?;
    let is_http = |protocol: &[u8]| {
        let name = protocol.to_ascii_lowercase();
        ["h2", "http/", "tls/"].iter().any(|start| name.starts_with(start.as_bytes()))
    };
    let is_allowed = exchange.head.version == Version::HTTP_11
        && exchange.body.is_none()
        && has_token(headers, CONNECTION, "upgrade")
        && !items(headers, UPGRADE).any(is_http);
    is_allowed.then(|| protocols.clone())
}

/// What the two directions share.
pub(super) struct Relay {
    in_flight: InFlight,
    is_websocket: bool,
    idle_timeout: Cell<Duration>,
    last_read: Cell<Instant>,
    /// Whether much has passed since the client was last seen to have caught up.
    may_be_behind: Cell<bool>,
}

impl Relay {
    /// `headers` are those of the 101.
    pub fn new(headers: &HeaderMap, in_flight: InFlight, idle_timeout: Duration) -> Self {
        Self {
            in_flight,
            is_websocket: has_token(headers, UPGRADE, "websocket"),
            idle_timeout: idle_timeout.into(),
            last_read: Instant::now().into(),
            may_be_behind: false.into(),
        }
    }

    /// Takes over the client's connection. The server has sent `server_early` already.
    pub async fn run(
        self,
        Tunnel { stream, early, connection }: Tunnel,
        server: impl AsyncRead + AsyncWrite,
        server_early: Bytes,
        is_child: bool,
    ) {
        let (from_server, to_server) = tokio::io::split(server);
        let (from_client, to_client) = tokio::io::split(stream);
        let downstream = async {
            self.copy(server_early, from_server, to_client, SERVER_GOING_AWAY, None).await?;
            self.last_read.set(Instant::now());
            self.idle_timeout.update(|timeout| timeout.min(HALF_CLOSED_TIMEOUT));
            Ok(())
        };
        let watched = is_child.then_some(&*connection);
        let upstream = self.copy(early, from_client, to_server, CLIENT_GOING_AWAY, watched);
        tokio::select! {
            biased;
            _ = try_join(downstream, upstream) => {}
            () = self.idle_timeout(&*connection) => {}
            () = async {
                self.in_flight.draining().await;
                while timeout(CLOSE_TIMEOUT, self.in_flight.expired()).await.is_none()
                    && connection.is_catching_up()
                {}
            } => {}
        }
    }

    /// Copies one direction, starting with `early`, and passes its close on.
    ///
    /// A child cannot see that its pings are behind a backlog here, and would take `client` for
    /// silent. So it is sent pongs for as long as the client is catching up.
    async fn copy(
        &self,
        early: Bytes,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        going_away: &[u8],
        client: Option<&dyn ConnectionHandle>,
    ) -> io::Result<()> {
        let mut frames = self.is_websocket.then(FrameTracker::default);
        let mut buffer = BytesMut::from(&{ early }[..]);
        let mut draining = std::pin::pin!(self.in_flight.draining());
        loop {
            let is_draining = self.in_flight.is_draining();
            let taken =
                frames.as_mut().map_or(buffer.len(), |frames| frames.advance(&buffer, is_draining));
            to.write_all(&buffer[..taken]).await?;
            to.flush().await?;
            if is_draining && frames.as_ref().is_none_or(FrameTracker::is_at_boundary) {
                if self.is_websocket {
                    to.write_all(going_away).await?;
                }
                to.shutdown().await?;
                // Closing over unread input would send a reset, which can destroy what was sent.
                tokio::io::copy(&mut from, &mut tokio::io::sink()).await?;
                return Ok(());
            }
            let size = if taken >= SMALL_READ { LARGE_READ } else { SMALL_READ };
            self.may_be_behind.update(|may| may || size == LARGE_READ);
            let client =
                client.filter(|_| frames.as_ref().is_some_and(FrameTracker::is_at_boundary));
            buffer.clear();
            if buffer.capacity() != size {
                buffer = BytesMut::with_capacity(size);
            }
            tokio::select! {
                biased;
                () = &mut draining, if !is_draining => {}
                length = from.read_buf(&mut buffer) => match length? {
                    0 => return to.shutdown().await,
                    _ => self.last_read.set(Instant::now()),
                },
                () = self.catching_up(client) => buffer.extend_from_slice(CLIENT_PONG),
            }
        }
    }

    /// Resolves after [`PONG_INTERVAL`], if `client` is then working through a backlog.
    async fn catching_up(&self, client: Option<&dyn ConnectionHandle>) {
        let Some(client) = client else { return pending().await };
        loop {
            // It needs no waker, since the other direction runs just before it, in the same task.
            poll_fn(|_| if self.may_be_behind.get() { Poll::Ready(()) } else { Poll::Pending })
                .await;
            Box::pin(sleep(PONG_INTERVAL)).await;
            if client.is_catching_up() {
                return;
            }
            self.may_be_behind.set(false);
        }
    }

    async fn idle_timeout(&self, client: &dyn ConnectionHandle) {
        let mut timer = LazyTimer::default();
        loop {
            poll_fn(|cx| timer.poll_timeout(cx, self.last_read.get() + self.idle_timeout.get()))
                .await;
            if !client.is_catching_up() {
                return;
            }
            self.last_read.set(Instant::now());
        }
    }
}

/// Follows the boundaries of WebSocket frames (RFC 6455, 5.2).
#[derive(Default)]
struct FrameTracker {
    /// The start of a header that is split between reads.
    header: Vec<u8>,
    /// What is left of the current frame's payload.
    left: u64,
}

impl FrameTracker {
    fn is_at_boundary(&self) -> bool {
        self.header.is_empty() && self.left == 0
    }

    /// Goes through `bytes`, or with `stops` only to the next boundary, and says how many it took.
    fn advance(&mut self, bytes: &[u8], stops: bool) -> usize {
        let mut rest = bytes;
        while !(rest.is_empty() || (stops && self.is_at_boundary())) {
            let taken = if self.left == 0 {
                self.take_header(&rest[..rest.len().min(MAX_FRAME_HEADER)])
            } else {
                let skipped = self.left.min(rest.len() as u64);
                self.left -= skipped;
                skipped as usize
            };
            rest = &rest[taken..];
        }
        bytes.len() - rest.len()
    }

    fn take_header(&mut self, bytes: &[u8]) -> usize {
        let earlier = self.header.len();
        self.header.extend_from_slice(bytes);
        let mut cursor = Cursor::new(&self.header);
        self.left = match FrameHeader::parse(&mut cursor) {
            Ok(None) => return bytes.len(),
            Ok(Some((_, length))) => length,
            // After a reserved opcode, the rest is copied as one endless frame.
            Err(_) => u64::MAX,
        };
        let taken = cursor.position() as usize - earlier;
        self.header.clear();
        taken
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
                let mut frames = FrameTracker::default();
                assert_eq!(frames.advance(&wire[..split], false), split);
                assert_eq!(frames.advance(&wire[split..], true), length - split);
                assert!(frames.is_at_boundary());
            }
        }
    }
}

//! Turns an upload into the blocking body that a handler reads.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

use super::NamedExecutor;
use super::clearance::{Clearance, Crowd};
use crate::api::{RequestBody, Result};
use crate::exchange::{ConnectionHandle, IncomingBody};

/// This much of a body is gathered on the I/O thread, before it has a thread.
const GATHERED: u64 = 256 << 10;
/// A longer body, or one of unknown length, goes to its handler early if it pauses for this long:
/// its client may be waiting for the reply to begin.
const PAUSE: Duration = Duration::from_millis(10);
/// An upload is too slow once it is [`MOST_LAG`] behind this many bytes a second.
const FAIR_RATE: f64 = 8192.0;
const MOST_LAG: Duration = Duration::from_secs(5);

/// Gathers a small body whole. For any other, takes the streaming passes.
pub(super) async fn receive(
    mut upload: Box<IncomingBody>,
    clearance: &mut Clearance,
    lane: &NamedExecutor,
    link: &dyn ConnectionHandle,
) -> Result<RequestBody> {
    let is_small = upload.remaining().is_some_and(|length| length <= GATHERED);
    let mut pieces = Vec::new();
    let mut length = 0;
    // Polling would send `100 Continue` before the app has had the chance to refuse.
    while !upload.awaits_continue() && length <= GATHERED {
        let piece = {
            let mut next = pin!(upload.next_chunk());
            match is_small {
                true => next.await?,
                false => match tokio::time::timeout(PAUSE, next.as_mut()).await {
                    Ok(piece) => piece?,
                    Err(_) if clearance.try_stream(lane).is_some() => break,
                    Err(_) => next.await?,
                },
            }
        };
        length += piece.as_ref().map_or(0, Bytes::len) as u64;
        let is_last = piece.is_none() || upload.remaining() == Some(0);
        gather(&mut pieces, piece.unwrap_or_default());
        if is_last {
            return Ok(join(pieces).into());
        }
    }
    let crowd = clearance.stream(lane, link).await?;
    let gathered = pieces.into_iter().map(Ok);
    Ok(RequestBody::streaming(gathered.chain(BlockingBody { upload, crowd, lag: Duration::ZERO })))
}

/// Each piece pins a read buffer, so a body that drips in is packed as it comes.
fn gather(pieces: &mut Vec<Bytes>, piece: Bytes) {
    const MOST_PIECES: usize = 8;
    if pieces.len() == MOST_PIECES {
        let first = pieces.remove(0).try_into_mut();
        let mut packed = first.unwrap_or_else(|shared| BytesMut::from(&shared[..]));
        pieces.drain(..).for_each(|piece| packed.extend_from_slice(&piece));
        pieces.push(packed.freeze());
    }
    if !piece.is_empty() {
        pieces.push(piece);
    }
}

fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() }
}

/// Polls the upload from the handler's own thread, parking it while the client is behind.
struct BlockingBody {
    upload: Box<IncomingBody>,
    crowd: Crowd,
    /// How far the client has fallen behind [`FAIR_RATE`]. A stall clock would let it drip.
    lag: Duration,
}

impl Iterator for BlockingBody {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let since = Instant::now();
        let piece = loop {
            if let Poll::Ready(piece) = self.upload.poll_chunk(&mut Context::from_waker(&waker)) {
                break piece;
            }
            let stalled = since.elapsed();
            let left = self.upload.stall_timeout().checked_sub(stalled);
            match self.crowd.patience(left, self.lag + stalled > MOST_LAG) {
                Some(patience) => thread::park_timeout(patience),
                None => break Err(self.upload.stalled()),
            }
        };
        if let Ok(Some(piece)) = &piece {
            let earned = Duration::from_secs_f64(piece.len() as f64 / FAIR_RATE);
            self.lag = (self.lag + since.elapsed()).saturating_sub(earned);
        }
        piece.map_err(IncomingBody::read_error).transpose()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

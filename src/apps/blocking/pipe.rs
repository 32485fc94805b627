//! A bounded pipe from a blocking writer to a body that an I/O thread polls.
//!
//! The body ends cleanly only through [`PipeWriter::finish`]. A writer that is dropped, as by a
//! panic, makes it fail.

use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::clearance::Crowd;

/// The writer blocks while the pipe holds this much.
const CAPACITY: usize = 512 << 10;
/// A reader's progress shows in steps of its receive window and of our pieces, seldom over 256 KiB.
/// So one that is still for this long is taking under 13 KiB a second.
const TOO_SLOW: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Pipe {
    state: Mutex<State>,
    drained: Condvar,
}

#[derive(Default)]
struct State {
    pieces: VecDeque<Bytes>,
    length: usize,
    reader: Option<Waker>,
    is_writer_waiting: bool,
    is_reader_gone: bool,
    /// Whether the writer succeeded, once it has ended.
    ending: Option<bool>,
}

impl Pipe {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// A pipe whose body has this `length`, if that is known.
pub(super) fn pipe(length: Option<u64>) -> (PipeWriter, PipeBody) {
    let pipe = Arc::<Pipe>::default();
    (PipeWriter(pipe.clone()), PipeBody { pipe, remaining: length, has_paused: false })
}

pub(super) struct PipeWriter(Arc<Pipe>);

impl PipeWriter {
    /// Waits for room, then adds `piece`.
    pub fn send(&self, piece: Bytes, crowd: &Crowd, timeout: Duration) -> io::Result<()> {
        let mut state = self.0.lock();
        let mut stall: Option<(usize, Instant)> = None;
        while state.length >= CAPACITY && !state.is_reader_gone {
            let unmoved = stall.filter(|(length, _)| *length == state.length);
            let (_, since) = *stall.insert(unmoved.unwrap_or((state.length, Instant::now())));
            let stalled = since.elapsed();
            let Some(patience) = crowd.patience(timeout.checked_sub(stalled), stalled > TOO_SLOW)
            else {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading"));
            };
            state.is_writer_waiting = true;
            self.0.drained.wait_for(&mut state, patience);
        }
        if state.is_reader_gone {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the client has gone"));
        }
        push(state, piece);
        Ok(())
    }

    /// Ends the body with `last`, without waiting.
    pub fn finish(self, last: Bytes) {
        let mut state = self.0.lock();
        state.ending = Some(true);
        push(state, last);
    }
}

fn push(mut state: MutexGuard<'_, State>, piece: Bytes) {
    state.length += piece.len();
    state.pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
    let reader = state.reader.take();
    drop(state);
    if let Some(reader) = reader {
        reader.wake();
    }
}

impl Drop for PipeWriter {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.ending.get_or_insert(false);
        push(state, Bytes::new());
    }
}

pub(super) struct PipeBody {
    pipe: Arc<Pipe>,
    remaining: Option<u64>,
    has_paused: bool,
}

impl Body for PipeBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { pipe, remaining, has_paused } = self.get_mut();
        let mut state = pipe.lock();
        if let Some(piece) = state.pieces.pop_front() {
            state.length -= piece.len();
            // Waiting until it is empty lets the writer do a pipeful for each wake-up.
            if state.length == 0 && std::mem::take(&mut state.is_writer_waiting) {
                drop(state);
                pipe.drained.notify_one();
            }
            *remaining = remaining.map(|remaining| remaining - piece.len() as u64);
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        match state.ending {
            None => state.reader = Some(cx.waker().clone()),
            Some(true) => return Poll::Ready(None),
            // hyper does not flush after an error, so it is first given a turn to send what it has.
            Some(false) if !std::mem::replace(has_paused, true) => cx.waker().wake_by_ref(),
            Some(false) => return Poll::Ready(Some(Err(io::Error::other("the handler failed")))),
        }
        Poll::Pending
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for PipeBody {
    fn drop(&mut self) {
        self.pipe.lock().is_reader_gone = true;
        self.pipe.drained.notify_one();
    }
}

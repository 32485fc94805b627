//! A bounded pipe from a writer on an app's thread to a body that an I/O thread polls.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::{Body, Frame, SizeHint};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::api::abi::ForeignWaker;
use crate::exchange::budget::{self, Account, Charge, Usage};
use crate::exchange::compress::ENCODER_SIZE;

/// The writer waits while the pipe holds this much, or less when memory is scarce.
const CAPACITY: usize = 512 << 10;
/// An async writer also waits while it holds this many chunks, since it may send tiny ones.
const MAX_CHUNKS: usize = 256;
/// A reader's progress shows in steps of its receive window and of our chunks, seldom over 256 KiB.
/// So one that is still for this long is taking under 13 KiB a second.
const TOO_SLOW: Duration = Duration::from_secs(20);

/// Given how long the reader has been still and whether that is too slow, says how much longer to
/// wait before asking again. `None` means give up.
pub(super) type Wait<'a> = &'a dyn Fn(Duration, bool) -> Option<Duration>;

#[derive(Default)]
pub(super) struct Pipe {
    state: Mutex<PipeState>,
    reader: AtomicWaker,
    writer: Condvar,
}

#[derive(Default)]
struct PipeState {
    chunks: VecDeque<Bytes>,
    length: usize,
    end: Option<End>,
    trailers: Option<Box<HeaderMap>>,
    /// An async writer, which is woken when the pipe is cut or, if it `is_waiting`, has room.
    writer: Option<ForeignWaker>,
    is_writer_waiting: bool,
    charge: Option<Charge>,
    /// What the writer holds besides.
    writer_size: usize,
}

impl PipeState {
    /// A writer that is at work, and has nothing waiting, is not held up by its client.
    fn update_charge(&mut self) {
        let is_writer_held = self.length > 0 && self.end.is_none();
        let held = self.length + if is_writer_held { self.writer_size } else { 0 };
        if let Some(charge) = &mut self.charge {
            charge.set(Usage::on_client(held));
        }
    }
}

#[derive(Clone, Copy)]
enum End {
    Finished,
    Cut,
}

impl Pipe {
    /// The reading end, of this `length` if that is known.
    pub fn body(self: Arc<Self>, length: Option<u64>) -> PipeBody {
        PipeBody { pipe: self, remaining: length, has_yielded: false }
    }

    /// Charges for what waits in the pipe, and for the encoder behind it if the response with these
    /// `headers` is compressed.
    pub fn charge_to(&self, account: &Arc<Account>, headers: &HeaderMap) {
        let mut state = self.state.lock();
        state.charge = Some(Charge::new(account, Usage::default()));
        state.writer_size = if headers.contains_key(CONTENT_ENCODING) { ENCODER_SIZE } else { 0 };
        state.update_charge();
        self.notify_writer(state);
    }

    /// For an async writer: whether the body is still being read, and pending while there is no room.
    pub fn poll_ready(&self, waker: ForeignWaker) -> Poll<bool> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return Poll::Ready(false);
        }
        // Nothing is charged until the I/O thread has taken the response, so only one chunk may wait.
        let capacity = if state.charge.is_some() { budget::read_ahead(CAPACITY) } else { 1 };
        state.is_writer_waiting = state.length >= capacity || state.chunks.len() >= MAX_CHUNKS;
        state.writer = Some(waker);
        if state.is_writer_waiting { Poll::Pending } else { Poll::Ready(true) }
    }

    /// Adds `chunk` without waiting, once [`poll_ready`](Self::poll_ready) has found room.
    pub fn push(&self, chunk: Bytes) {
        let state = self.state.lock();
        if state.end.is_none() {
            self.add(state, chunk);
        }
    }

    /// Waits for room, then adds `chunk`.
    pub fn send(&self, chunk: Bytes, wait: Wait) -> io::Result<()> {
        let mut state = self.state.lock();
        // Nothing is charged until the I/O thread has taken the response, so only one chunk may wait.
        if !chunk.is_empty() {
            let is_uncharged =
                |it: &mut PipeState| it.charge.is_none() && it.length > 0 && it.end.is_none();
            self.writer.wait_while_for(&mut state, is_uncharged, TOO_SLOW);
        }
        while state.length >= budget::read_ahead(CAPACITY) && state.end.is_none() {
            let (length, mut stalled) = (state.length, Duration::ZERO);
            while state.length == length && state.end.is_none() {
                let timeout =
                    MutexGuard::unlocked(&mut state, || wait(stalled, stalled > TOO_SLOW))
                        .ok_or_else(|| {
                            io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")
                        })?;
                let is_full = |state: &mut PipeState| state.length > 0 && state.end.is_none();
                self.writer.wait_while_for(&mut state, is_full, timeout);
                // Not by the clock, which runs on while the process is paused.
                stalled += timeout + Duration::from_millis(1);
            }
        }
        if state.end.is_some() {
            return Err(io::Error::new(io::ErrorKind::BrokenPipe, "the client has gone"));
        }
        self.add(state, chunk);
        Ok(())
    }

    /// Ends the body with `last`, without waiting. It is the only clean end.
    pub fn finish(&self, last: Bytes, trailers: Option<HeaderMap>) {
        let mut state = self.state.lock();
        if state.end.is_none() {
            (state.end, state.trailers) = (Some(End::Finished), trailers.map(Box::new));
            self.add(state, last);
        }
    }

    /// Fails the writer, and the body once what was sent has been read.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.is_writer_waiting = true;
        state.end.get_or_insert(End::Cut);
        self.notify_writer(state);
        self.reader.wake();
    }

    fn notify_writer(&self, mut state: MutexGuard<'_, PipeState>) {
        let is_waiting = std::mem::take(&mut state.is_writer_waiting);
        let waker = state.writer.take_if(|_| is_waiting);
        drop(state);
        self.writer.notify_one();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    fn add(&self, mut state: MutexGuard<'_, PipeState>, chunk: Bytes) {
        if !chunk.is_empty() {
            state.length += chunk.len();
            state.chunks.push_back(chunk);
        }
        state.update_charge();
        drop(state);
        self.reader.wake();
    }
}

pub(super) struct PipeBody {
    pipe: Arc<Pipe>,
    remaining: Option<u64>,
    has_yielded: bool,
}

impl Body for PipeBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { pipe, remaining, has_yielded } = self.get_mut();
        let mut state = pipe.state.lock();
        if let Some(chunk) = state.chunks.pop_front() {
            state.length -= chunk.len();
            state.update_charge();
            // Waiting until it is empty lets the writer fill the pipe for each wake-up.
            if state.length == 0 {
                pipe.notify_writer(state);
            }
            *remaining = remaining.map(|remaining| remaining - chunk.len() as u64);
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        match state.end {
            None => pipe.reader.register(cx.waker()),
            Some(End::Finished) => {
                return Poll::Ready(state.trailers.take().map(|it| Ok(Frame::trailers(*it))));
            }
            // hyper does not flush after an error, so it is first given a turn to send what it has.
            Some(End::Cut) if !std::mem::replace(has_yielded, true) => cx.waker().wake_by_ref(),
            Some(End::Cut) => {
                return Poll::Ready(Some(Err(io::Error::other("the handler failed"))));
            }
        }
        Poll::Pending
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for PipeBody {
    fn drop(&mut self) {
        self.pipe.cut();
        let mut state = self.pipe.state.lock();
        (state.length, state.charge) = Default::default();
        let _chunks = std::mem::take(&mut state.chunks);
        drop(state);
    }
}

//! What waits to be written to one client, already in its wire form.
//!
//! Senders copy into it, so nothing of the app's reaches an I/O thread. It closes once, and takes
//! nothing afterwards: the client receives an unbroken run of what was sent.

use parking_lot::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::api::{Close, LiveLimits, LiveSender, Message};

/// An emptied buffer is kept for the next message only if it is no larger than this.
const KEPT: usize = 2048;

pub(super) struct Outbox {
    pub limits: LiveLimits,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    /// Taken by the writer, and not yet written.
    taken: usize,
    is_closed: bool,
    /// The first reason to close that came up.
    cause: Option<Close>,
    /// Woken by bytes and by the close.
    writer: Option<Waker>,
    /// Woken by the close.
    watcher: Option<Waker>,
}

impl Outbox {
    pub fn new(limits: LiveLimits) -> Self {
        Self { limits, state: Mutex::default() }
    }

    /// Adds a ping, a pong or a heartbeat, unless the client is too far behind to need one.
    pub fn signal(&self, bytes: &[u8]) {
        let mut state = self.lock();
        if !state.is_closed && !self.limits.is_full_at(state.queued()) {
            state.bytes.extend_from_slice(bytes);
            wake_writer(state);
        }
    }

    /// Swaps what has been written for what waits. Gives false once nothing more will come.
    pub fn poll_take(&self, cx: &mut Context<'_>, written: &mut Vec<u8>) -> Poll<bool> {
        written.clear();
        if written.capacity() > KEPT {
            *written = Vec::new();
        }
        let mut state = self.lock();
        state.taken = state.bytes.len();
        if state.taken == 0 && !state.is_closed {
            register(&mut state.writer, cx);
            return Poll::Pending;
        }
        std::mem::swap(&mut state.bytes, written);
        Poll::Ready(!written.is_empty())
    }

    /// Notes how much of the last take is still unwritten. Gives all that waits.
    pub fn stalled_with(&self, unwritten: usize) -> usize {
        let mut state = self.lock();
        state.taken = unwritten;
        state.queued()
    }

    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.is_closed {
            return Poll::Ready(());
        }
        register(&mut state.watcher, cx);
        Poll::Pending
    }

    /// Notes why the connection is about to close, and goes on taking messages.
    pub fn expect(&self, cause: Close) {
        self.lock().cause.get_or_insert(cause);
    }

    /// Closes after what is queued, for the reason noted, or else as a connection lost.
    pub fn conclude(&self) -> Close {
        self.close(Close::LOST, "");
        self.lock().cause.clone().unwrap_or_else(|| Close::new(Close::LOST, ""))
    }

    /// Closes because the app is being replaced or stopped.
    pub fn retire(&self) {
        self.close(Close::GOING_AWAY, "the app is stopping");
    }

    /// Nothing more can be written. Frees the bytes, which a sender that is kept would hold.
    pub fn abandon(&self) {
        self.conclude();
        self.lock().bytes = Vec::new();
    }

    fn shut(&self, mut state: MutexGuard<'_, State>, cause: Close) {
        if std::mem::replace(&mut state.is_closed, true) {
            return;
        }
        let State { bytes, cause: first, .. } = &mut *state;
        let Close { code, reason } = first.get_or_insert(cause);
        match *code {
            _ if !self.limits.is_websocket => {}
            Close::LOST => {}
            Close::NO_CODE => frame(bytes, OpCode::Control(Control::Close), &[]),
            code => {
                let payload = [&code.to_be_bytes(), reason.as_bytes()].concat();
                frame(bytes, OpCode::Control(Control::Close), &payload);
            }
        }
        let watcher = state.watcher.take();
        wake_writer(state);
        watcher.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl LiveSender for Outbox {
    fn send(&self, message: Message<'_>) -> bool {
        let mut state = self.lock();
        if state.is_closed {
            return false;
        }
        if self.limits.is_full_at(state.queued()) {
            self.shut(state, Close::too_slow());
            return false;
        }
        let (queue, bytes) = (&mut state.bytes, message.bytes());
        match message {
            _ if !self.limits.is_websocket => queue.extend_from_slice(bytes),
            Message::Text(_) => frame(queue, OpCode::Data(Data::Text), bytes),
            Message::Binary(_) => frame(queue, OpCode::Data(Data::Binary), bytes),
        }
        wake_writer(state);
        true
    }

    fn close(&self, code: u16, reason: &str) {
        self.shut(self.lock(), Close::new(code, reason));
    }

    fn queued(&self) -> Option<usize> {
        let state = self.lock();
        (!state.is_closed).then(|| state.queued())
    }
}

impl State {
    fn queued(&self) -> usize {
        self.bytes.len() + self.taken
    }
}

fn frame(queue: &mut Vec<u8>, opcode: OpCode, payload: &[u8]) {
    let (header, length) = (FrameHeader { opcode, ..FrameHeader::default() }, payload.len() as u64);
    queue.reserve(header.len(length) + payload.len());
    header.format(length, queue).expect("writing to a vector cannot fail");
    queue.extend_from_slice(payload);
}

fn wake_writer(mut state: MutexGuard<'_, State>) {
    let writer = state.writer.take();
    drop(state);
    writer.into_iter().for_each(Waker::wake);
}

/// Has `slot` hold this task's waker, cloning it only if it is not there already.
pub(super) fn register(slot: &mut Option<Waker>, cx: &Context<'_>) {
    slot.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
}

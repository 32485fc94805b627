//! What waits to be written to one client, already in its wire form.
//!
//! Senders copy into it, so nothing of the app's reaches an I/O thread. It closes once, and takes
//! nothing afterwards: the client receives an unbroken run of what was sent.

use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::api::{Close, LiveLimits, LiveSender, Message};

/// An emptied buffer is kept for the next message only if it is no larger than this.
const KEPT: usize = 2048;

pub(super) struct Outbox {
    pub limits: LiveLimits,
    state: Mutex<OutboxState>,
    /// Woken by bytes and by the close.
    writer: AtomicWaker,
    /// Woken by the close.
    watcher: AtomicWaker,
}

#[derive(Default)]
struct OutboxState {
    bytes: Vec<u8>,
    /// Taken by the writer, and not yet written.
    taken: usize,
    is_closed: bool,
    /// The first reason to close that came up.
    cause: Option<Close>,
}

impl Outbox {
    pub fn new(limits: LiveLimits) -> Self {
        Self {
            limits,
            state: Mutex::default(),
            writer: AtomicWaker::new(),
            watcher: AtomicWaker::new(),
        }
    }

    /// Adds a ping, a pong or a heartbeat, unless the client is too far behind to need one.
    pub fn send_control(&self, bytes: &[u8]) {
        let mut state = self.state.lock();
        if !state.is_closed && !self.limits.is_full_at(state.queued()) {
            state.bytes.extend_from_slice(bytes);
            drop(state);
            self.writer.wake();
        }
    }

    /// Swaps what has been written for what waits. Gives false once nothing more will come.
    pub fn poll_take(&self, cx: &mut Context<'_>, written: &mut Vec<u8>) -> Poll<bool> {
        written.clear();
        if written.capacity() > KEPT {
            *written = Vec::new();
        }
        let mut state = self.state.lock();
        state.taken = state.bytes.len();
        if state.taken == 0 && !state.is_closed {
            self.writer.register(cx.waker());
            return Poll::Pending;
        }
        std::mem::swap(&mut state.bytes, written);
        Poll::Ready(!written.is_empty())
    }

    /// Notes how much of the last take is still unwritten. Gives all that waits.
    pub fn stalled_with(&self, unwritten: usize) -> usize {
        let mut state = self.state.lock();
        state.taken = unwritten;
        state.queued()
    }

    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let state = self.state.lock();
        if state.is_closed {
            return Poll::Ready(());
        }
        self.watcher.register(cx.waker());
        Poll::Pending
    }

    /// Notes why the connection is about to close, and goes on taking messages.
    pub fn set_close_reason(&self, cause: Close) {
        self.state.lock().cause.get_or_insert(cause);
    }

    /// Closes after what is queued, for the reason noted, or else as a connection lost.
    pub fn conclude(&self) -> Close {
        self.close(Close::LOST, "");
        self.state.lock().cause.clone().unwrap_or_else(|| Close::new(Close::LOST, ""))
    }

    /// Closes because the app is being replaced or stopped.
    pub fn going_away(&self) {
        self.close(Close::GOING_AWAY, "the app is stopping");
    }

    /// Nothing more can be written. Frees the bytes, which a sender that is kept would hold.
    pub fn abandon(&self) {
        self.conclude();
        self.state.lock().bytes = Vec::new();
    }

    fn close_locked(&self, mut state: MutexGuard<'_, OutboxState>, cause: Close) {
        if std::mem::replace(&mut state.is_closed, true) {
            return;
        }
        let OutboxState { bytes, cause: first, .. } = &mut *state;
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
        drop(state);
        self.writer.wake();
        self.watcher.wake();
    }
}

impl LiveSender for Outbox {
    fn send(&self, message: Message<'_>) -> bool {
        let mut state = self.state.lock();
        if state.is_closed {
            return false;
        }
        if self.limits.is_full_at(state.queued()) {
            self.close_locked(state, Close::too_slow());
            return false;
        }
        let (queue, bytes) = (&mut state.bytes, message.bytes());
        match message {
            _ if !self.limits.is_websocket => queue.extend_from_slice(bytes),
            Message::Text(_) => frame(queue, OpCode::Data(Data::Text), bytes),
            Message::Binary(_) => frame(queue, OpCode::Data(Data::Binary), bytes),
        }
        drop(state);
        self.writer.wake();
        true
    }

    fn close(&self, code: u16, reason: &str) {
        self.close_locked(self.state.lock(), Close::new(code, reason));
    }

    fn queued(&self) -> Option<usize> {
        let state = self.state.lock();
        (!state.is_closed).then(|| state.queued())
    }
}

impl OutboxState {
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

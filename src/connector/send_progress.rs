//! Tracks response data through HTTP/2's send queue, for `write_timeout`.
//!
//! hyper is done with a body once it has queued the last chunk, though a slow client may take
//! minutes over what is queued. So each chunk records when any of it is sent.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use bytes::{Buf, Bytes};
use tokio::time::Instant;

/// When one stream last sent data. It lives for as long as any of that stream's data is queued.
pub(super) type LastSent = Cell<Instant>;

/// The streams of one connection that have data queued.
#[derive(Default)]
pub(super) struct SendProgress(RefCell<Vec<Weak<LastSent>>>);

impl SendProgress {
    /// What a stream's next chunk is to hold. `stream` refers to what its earlier chunks hold.
    pub fn track(&self, stream: &mut Weak<LastSent>) -> Rc<LastSent> {
        stream.upgrade().unwrap_or_else(|| {
            let last_sent = Rc::new(Cell::new(Instant::now()));
            *stream = Rc::downgrade(&last_sent);
            self.0.borrow_mut().push(stream.clone());
            last_sent
        })
    }

    /// When the stream that has been stalled the longest last sent data.
    pub fn oldest(&self) -> Option<Instant> {
        let mut streams = self.0.borrow_mut();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.iter().filter_map(Weak::upgrade).map(|last_sent| last_sent.get()).min()
    }
}

/// A chunk of a response's body.
pub(super) struct TrackedBytes {
    pub bytes: Bytes,
    /// `None` on HTTP/1, where the socket shows the progress.
    pub last_sent: Option<Rc<LastSent>>,
}

impl Buf for TrackedBytes {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, amount: usize) {
        self.bytes.advance(amount);
        if let Some(last_sent) = &self.last_sent {
            last_sent.set(Instant::now());
        }
    }
}

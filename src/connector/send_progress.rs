//! Follows reply data through HTTP/2's queue.
//!
//! hyper is done with a body once it has queued the last piece, though a slow client may take
//! minutes over what is queued. So each piece says when it moves, and when it has gone.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use bytes::{Buf, Bytes};
use tokio::time::Instant;

/// When one stream's data last moved. It lives for as long as any of that data is unsent.
pub(super) type Flow = Cell<Instant>;

/// The streams of one connection that have data unsent.
#[derive(Default)]
pub(super) struct Flows(RefCell<Vec<Weak<Flow>>>);

impl Flows {
    /// Follows `bytes`, as part of the stream whose earlier pieces `stream` refers to.
    pub fn follow(&self, bytes: Bytes, stream: &mut Weak<Flow>) -> Piece {
        let flow = stream.upgrade().unwrap_or_else(|| {
            let flow = Rc::new(Cell::new(Instant::now()));
            *stream = Rc::downgrade(&flow);
            self.0.borrow_mut().push(stream.clone());
            flow
        });
        Piece { bytes, flow: Some(flow) }
    }

    /// When the stream that has been still the longest last moved.
    pub fn stillest(&self) -> Option<Instant> {
        let mut flows = self.0.borrow_mut();
        flows.retain(|flow| flow.strong_count() > 0);
        flows.iter().filter_map(Weak::upgrade).map(|flow| flow.get()).min()
    }
}

/// A piece of a reply's body.
pub(super) struct Piece {
    bytes: Bytes,
    flow: Option<Rc<Flow>>,
}

impl From<Bytes> for Piece {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, flow: None }
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, amount: usize) {
        self.bytes.advance(amount);
        if let Some(flow) = &self.flow {
            flow.set(Instant::now());
        }
    }
}

//! The body of a request, as a blocking reader.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};

type Pieces = Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;

/// The body of a request. A read blocks until the client has sent more.
///
/// A body that is cut short, stalls or grows past its limit is an error, never an early end, and
/// `?` turns that error into the right status: 400, 408 or 413.
#[derive(Default)]
pub struct RequestBody {
    in_hand: Bytes,
    rest: Option<Pieces>,
}

impl RequestBody {
    /// A body that is still arriving. After an error, `pieces` must go on failing.
    #[doc(hidden)]
    pub fn streaming(pieces: impl Iterator<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self { in_hand: Bytes::new(), rest: Some(Box::new(pieces)) }
    }

    /// Whether all of the body has arrived, so that no read will block.
    pub fn is_complete(&self) -> bool {
        self.rest.is_none()
    }

    /// The next piece without a copy, or `None` at the end.
    pub fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        self.next_piece_within(usize::MAX)
    }

    /// As [`next_piece`](Self::next_piece), leaving what is past `most` bytes for later.
    pub(super) fn next_piece_within(&mut self, most: usize) -> io::Result<Option<Bytes>> {
        let length = self.fill_buf()?.len().min(most);
        Ok((length > 0).then(|| self.in_hand.split_to(length)))
    }
}

impl From<Bytes> for RequestBody {
    fn from(in_hand: Bytes) -> Self {
        Self { in_hand, rest: None }
    }
}

impl BufRead for RequestBody {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.in_hand.is_empty()
            && let Some(rest) = &mut self.rest
        {
            match rest.next() {
                Some(piece) => self.in_hand = piece?,
                None => self.rest = None,
            }
        }
        Ok(&self.in_hand)
    }

    fn consume(&mut self, amount: usize) {
        self.in_hand.advance(amount);
    }
}

impl Read for RequestBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

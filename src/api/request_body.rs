//! The body of a request, as a blocking reader.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};

type Chunks = Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;

/// The body of a request. A read blocks until the client has sent more.
///
/// A body that is cut short, stalls or grows past its limit is an error, never an early end, and
/// `?` turns that error into the right status: 400, 408 or 413.
#[derive(Default)]
pub struct RequestBody {
    buffered: Bytes,
    rest: Option<Chunks>,
}

impl RequestBody {
    /// A body that is still arriving. After an error, `chunks` must go on failing.
    pub(crate) fn streaming(
        chunks: impl Iterator<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Self {
        Self { buffered: Bytes::new(), rest: Some(Box::new(chunks)) }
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
        Ok((length > 0).then(|| self.buffered.split_to(length)))
    }

    /// All that is left, copied only if it comes in pieces. `None` past the limit.
    pub(super) fn read_all(&mut self, limit: usize) -> io::Result<Option<Bytes>> {
        let first = self.next_piece()?.unwrap_or_default();
        let mut joined = Vec::new();
        while joined.len().max(first.len()) <= limit {
            let Some(piece) = self.next_piece()? else {
                return Ok(Some(if joined.is_empty() { first } else { joined.into() }));
            };
            if joined.is_empty() {
                joined.extend_from_slice(&first);
            }
            joined.extend_from_slice(&piece);
        }
        Ok(None)
    }
}

impl From<Bytes> for RequestBody {
    fn from(buffered: Bytes) -> Self {
        Self { buffered, rest: None }
    }
}

impl BufRead for RequestBody {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.buffered.is_empty()
            && let Some(rest) = &mut self.rest
        {
            match rest.next() {
                Some(piece) => self.buffered = piece?,
                None => self.rest = None,
            }
        }
        Ok(&self.buffered)
    }

    fn consume(&mut self, amount: usize) {
        self.buffered.advance(amount);
    }
}

impl Read for RequestBody {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

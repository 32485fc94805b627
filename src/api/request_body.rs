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

    /// All that is left, copied only if some is still to arrive. `None` past the limit.
    pub(super) fn read_all(&mut self, limit: usize) -> io::Result<Option<Bytes>> {
        if !self.is_complete() {
            let mut all = Vec::new();
            self.take((limit as u64).saturating_add(1)).read_to_end(&mut all)?;
            self.buffered = all.into();
        }
        Ok(Some(std::mem::take(&mut self.buffered)).filter(|all| all.len() <= limit))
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

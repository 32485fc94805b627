//! The body of a file's reply, from memory or from the disk.
//!
//! The disk is read one piece at a time, only when the connection asks for more, and a thread is
//! held only for a read that may wait. A file that is written to meanwhile fails before its last piece.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use rustix::buffer::spare_capacity;
use rustix::io::{ReadWriteFlags, preadv2};
use tokio::task::{JoinHandle, spawn_blocking};

use super::root::Stamp;
use crate::exchange::ResponseBody;
use crate::exchange::compress::Encoder;

const PIECE: u64 = 256 * 1024;
/// The next piece after these goes to a helper, which gives other connections their turn.
const CACHED_IN_A_ROW: u8 = 3;

/// Where a body's bytes come from.
pub(super) enum Source {
    Memory(Bytes),
    Disk(Box<Reader>),
}

/// A stretch of a body.
pub(super) enum Part {
    Text(Bytes),
    Span(Range<u64>),
}

impl From<Bytes> for Source {
    fn from(content: Bytes) -> Self {
        Self::Memory(content)
    }
}

impl Source {
    pub(super) fn disk(file: File, stamp: Stamp, encoder: Option<Encoder>) -> Self {
        let parts = VecDeque::new();
        Self::Disk(Box::new(Reader { file, stamp, encoder, parts, cached_left: 0 }))
    }

    pub(super) fn whole(self) -> ResponseBody {
        match self {
            Self::Memory(content) => ResponseBody::Full(content),
            Self::Disk(ref reader) => {
                let length = reader.stamp.length;
                self.span(0..length)
            }
        }
    }

    pub(super) fn span(self, span: Range<u64>) -> ResponseBody {
        match self {
            Self::Memory(content) => ResponseBody::Full(slice(&content, span)),
            Self::Disk(_) => self.parts(vec![Part::Span(span)]),
        }
    }

    pub(super) fn parts(self, parts: Vec<Part>) -> ResponseBody {
        let length = parts.iter().map(Part::length).sum();
        ResponseBody::stream(match self {
            Self::Memory(content) => {
                let pieces = parts.into_iter().map(|part| match part {
                    Part::Text(text) => text,
                    Part::Span(span) => slice(&content, span),
                });
                Pieces { left: Some(length), state: State::InHand(pieces.collect()) }
            }
            Self::Disk(mut reader) => {
                reader.parts = parts.into();
                let left = reader.encoder.is_none().then_some(length);
                Pieces { left, state: State::Idle(reader) }
            }
        })
    }
}

impl Part {
    fn length(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Span(span) => span.end - span.start,
        }
    }
}

fn slice(content: &Bytes, span: Range<u64>) -> Bytes {
    content.slice(span.start as usize..span.end as usize)
}

/// Reads a span of a file. `None` if the file is no longer as stamped. Blocks.
pub(super) fn read_span(
    file: &File,
    stamp: &Stamp,
    span: Range<u64>,
) -> io::Result<Option<Vec<u8>>> {
    let length = (span.end - span.start) as usize;
    let mut content = Vec::with_capacity(length);
    while content.len() < length {
        let offset = span.start + content.len() as u64;
        match rustix::io::pread(file, spare_capacity(&mut content), offset) {
            Ok(0) => return Ok(None),
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    content.truncate(length);
    Ok(stamp.still_describes(file)?.then_some(content))
}

/// The blocking half of a body that comes from the disk.
pub(super) struct Reader {
    file: File,
    stamp: Stamp,
    encoder: Option<Encoder>,
    parts: VecDeque<Part>,
    /// How many more pieces may be read on the I/O thread.
    cached_left: u8,
}

impl Reader {
    /// The next piece, if the kernel has it in memory. Never the first, whose read may write the
    /// access time, nor a span's last, after which the file must be looked at. Does not block.
    fn next_cached_piece(&mut self) -> Option<Bytes> {
        let Some(Part::Span(span)) = self.parts.front_mut() else { return None };
        if self.cached_left == 0 || self.encoder.is_some() || span.end - span.start <= PIECE {
            return None;
        }
        let mut piece = vec![0; PIECE as usize];
        let room = &mut [IoSliceMut::new(&mut piece)];
        let read = preadv2(&self.file, room, span.start, ReadWriteFlags::NOWAIT);
        let length = read.ok().filter(|&length| length > 0)?;
        span.start += length as u64;
        self.cached_left -= 1;
        piece.truncate(length);
        Some(piece.into())
    }

    /// The next piece to send, which is empty if the encoder has kept all of it for now.
    fn next_piece(&mut self) -> io::Result<Bytes> {
        let plain = self.next_plain_piece()?;
        let Some(mut encoder) = self.encoder.take() else { return Ok(plain) };
        encoder.write(&plain)?;
        if self.parts.is_empty() {
            return Ok(encoder.finish()?.into());
        }
        Ok(std::mem::take(self.encoder.insert(encoder).output()).into())
    }

    fn next_plain_piece(&mut self) -> io::Result<Bytes> {
        let span = match self.parts.pop_front() {
            Some(Part::Span(span)) => span,
            Some(Part::Text(text)) => return Ok(text),
            None => return Ok(Bytes::new()),
        };
        let end = span.end.min(span.start + PIECE);
        if end < span.end {
            self.parts.push_front(Part::Span(end..span.end));
        }
        let piece = read_span(&self.file, &self.stamp, span.start..end)?;
        self.cached_left = CACHED_IN_A_ROW;
        piece.map(Bytes::from).ok_or_else(|| io::Error::other("the file changed while it was sent"))
    }
}

struct Pieces {
    /// Unknown while compressing.
    left: Option<u64>,
    state: State,
}

enum State {
    InHand(VecDeque<Bytes>),
    Idle(Box<Reader>),
    Reading(JoinHandle<io::Result<(Box<Reader>, Bytes)>>),
    Failed,
}

impl Pieces {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            match std::mem::replace(&mut self.state, State::Failed) {
                State::InHand(mut pieces) => {
                    let piece = pieces.pop_front();
                    self.state = State::InHand(pieces);
                    return Poll::Ready(Ok(piece));
                }
                State::Idle(mut reader) => {
                    if let Some(piece) = reader.next_cached_piece() {
                        self.state = State::Idle(reader);
                        return Poll::Ready(Ok(Some(piece)));
                    }
                    let read = move || reader.next_piece().map(|piece| (reader, piece));
                    self.state = State::Reading(spawn_blocking(read));
                }
                State::Reading(mut reading) => {
                    let Poll::Ready(outcome) = Pin::new(&mut reading).poll(cx) else {
                        self.state = State::Reading(reading);
                        return Poll::Pending;
                    };
                    let (reader, piece) = outcome??;
                    self.state = match reader.parts.is_empty() {
                        true => State::InHand(VecDeque::new()),
                        false => State::Idle(reader),
                    };
                    if !piece.is_empty() {
                        return Poll::Ready(Ok(Some(piece)));
                    }
                }
                State::Failed => return Poll::Ready(Err(io::Error::other("the file failed"))),
            }
        }
    }
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(piece) = ready!(self.poll_piece(cx))? else { return Poll::Ready(None) };
        self.left = self.left.map(|left| left - piece.len() as u64);
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

#[cfg(test)]
mod tests {
    use super::super::root::{Opened, Root};
    use super::*;

    #[test]
    fn only_a_few_inner_pieces_in_a_row_are_read_without_a_helper() {
        let folder = tempfile::TempDir::new().unwrap();
        let mut content = vec![0; 11 * PIECE as usize];
        fastrand::Rng::with_seed(1).fill(&mut content);
        std::fs::write(folder.path().join("large"), &content).unwrap();
        let opened = Root::open(folder.path()).unwrap().folder().open("large").unwrap();
        let Opened::File(file, stamp) = opened else { panic!("it is a file") };
        let Source::Disk(mut reader) = Source::disk(file, stamp, None) else { unreachable!() };
        reader.parts = [Part::Text("head".into()), Part::Span(0..stamp.length)].into();

        let (mut sent, mut readers) = (Vec::new(), String::new());
        while !reader.parts.is_empty() {
            let cached = reader.next_cached_piece();
            readers.push(if cached.is_some() { 'c' } else { 'H' });
            sent.extend(cached.unwrap_or_else(|| reader.next_piece().unwrap()));
        }
        assert!(sent == [b"head", &content[..]].concat());
        // Some file systems refuse every read that may not wait.
        assert!(["HHcccHcccHcH", "HHHHHHHHHHHH"].contains(&&*readers), "{readers}");
    }
}

//! Finds a reply's body in what an upstream sends. Trailers are read and dropped.

use bytes::{Buf, Bytes};

use super::error::UpstreamError;

/// The limit on a chunk's size line, and on one trailer.
const MAX_LINE_LENGTH: usize = 16 << 10;

/// What comes next in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// This many bytes, and then the end. Every whole body finishes as `Length(0)`.
    Length(u64),
    /// All that comes until the connection closes.
    UntilClose,
    /// The line that starts a chunk.
    ChunkSize,
    /// This many bytes of a chunk.
    Chunk(u64),
    /// The line break after a chunk.
    ChunkEnd,
    /// The lines after the last chunk.
    Trailers,
}

impl Framing {
    /// Whether the whole body has been taken.
    pub fn is_finished(self) -> bool {
        self == Self::Length(0)
    }

    /// Takes the next part of the body from `input`. `None` at the end, or if more is needed.
    pub fn next_chunk(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, UpstreamError> {
        self.skip_framing(input)?;
        let data = match self {
            Self::Length(left) | Self::Chunk(left) => {
                let length = (*left).min(input.len() as u64);
                *left -= length;
                input.split_to(length as usize)
            }
            Self::UntilClose => std::mem::take(input),
            _ => return Ok(None),
        };
        // Finds the end with the last data, if it is there, and not a poll later.
        self.skip_framing(input)?;
        Ok((!data.is_empty()).then_some(data))
    }

    fn skip_framing(&mut self, input: &mut Bytes) -> Result<(), UpstreamError> {
        if *self == Self::Chunk(0) {
            *self = Self::ChunkEnd;
        }
        while matches!(self, Self::ChunkSize | Self::ChunkEnd | Self::Trailers) {
            let bad = UpstreamError::Malformed("a badly chunked body");
            let Some(end) = input.iter().take(MAX_LINE_LENGTH).position(|&byte| byte == b'\n')
            else {
                return if input.len() < MAX_LINE_LENGTH { Ok(()) } else { Err(bad) };
            };
            *self = match (*self, &input[..=end]) {
                (Self::ChunkEnd, b"\r\n") => Self::ChunkSize,
                (Self::Trailers, b"\r\n") => Self::Length(0),
                (Self::Trailers, [.., b'\r', b'\n']) => Self::Trailers,
                (Self::ChunkSize, line) if line[0].is_ascii_hexdigit() => {
                    match httparse::parse_chunk_size(line) {
                        Ok(httparse::Status::Complete((_, 0))) => Self::Trailers,
                        Ok(httparse::Status::Complete((_, size))) => Self::Chunk(size),
                        _ => return Err(bad),
                    }
                }
                _ => return Err(bad),
            };
            input.advance(end + 1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body and what is left over, when `wire` arrives in reads of random sizes.
    fn decode(mut wire: &[u8], random: &mut fastrand::Rng) -> Option<(Vec<u8>, Vec<u8>)> {
        let (mut framing, mut input, mut body) = (Framing::ChunkSize, Bytes::new(), Vec::new());
        while !framing.is_finished() {
            let arrived = wire.split_off(..random.usize(1..40).min(wire.len()))?;
            input = [&input[..], arrived].concat().into();
            while let Some(data) = framing.next_chunk(&mut input).ok()? {
                body.extend(data);
            }
            if arrived.is_empty() {
                return None;
            }
        }
        Some((body, [&input[..], wire].concat()))
    }

    #[test]
    fn chunks_decode_however_they_are_split() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let (mut wire, mut body) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(..5) {
                let chunk: Vec<u8> = (0..random.usize(1..60)).map(|_| random.u8(..16)).collect();
                let extension = ["", ";name=value"][random.usize(..2)];
                wire.extend(format!("{:X}{extension}\r\n", chunk.len()).bytes());
                wire.extend(chunk.iter().chain(b"\r\n"));
                body.extend(chunk);
            }
            wire.extend(["0\r\n\r\nnext", "0\r\nsum: 1\r\n\r\nnext"][random.usize(..2)].bytes());
            assert_eq!(decode(&wire, &mut random), Some((body, b"next".into())));
        }
    }

    #[test]
    fn bad_chunks_are_refused() {
        let too_long = format!("1;{}", "x".repeat(MAX_LINE_LENGTH));
        for wire in
            ["\r\n\r\n", "x\r\n", "1\nA\r\n", "1\r\nAB\r\n", "fffffffffffffffff\r\n", &too_long]
        {
            let result = Framing::ChunkSize.next_chunk(&mut Bytes::from(wire.to_owned()));
            assert!(result.is_err(), "{wire:?}");
        }
    }
}

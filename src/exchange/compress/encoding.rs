//! The content encodings: which of them a request accepts, and one interface over their compressors.

use std::io::{self, Read, Write};

use flate2::write::GzEncoder;
use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, HeaderValue};
use libdeflater::{CompressionLvl, Compressor};

use crate::api::{BodyWriter, Error};
use crate::config::{FromValue, ParseError};
use crate::exchange::headers::items;

/// A 256 KiB window bounds the memory of each reply in progress, here and in the client.
const WINDOW_BITS: u32 = 18;
/// About what an [`Encoder`] of unknown length takes, at the default levels.
pub const ENCODER_SIZE: usize = 1 << 20;
const BROTLI_BUFFER: usize = 8 * 1024;
/// The most that is compressed before the output is passed on.
const MAX_WRITE: usize = 64 * 1024;

/// A content encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `zstd`
    Zstd,
    /// `br`
    Brotli,
    /// `gzip`
    Gzip,
}

impl Encoding {
    /// Every encoding, the fastest first. `encoding as usize` is its place here.
    pub const ALL: [Self; 3] = [Self::Zstd, Self::Brotli, Self::Gzip];

    /// Its name in headers and settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Brotli => "br",
            Self::Gzip => "gzip",
        }
    }

    /// Its `Content-Encoding`.
    pub const fn header_value(self) -> HeaderValue {
        HeaderValue::from_static(self.name())
    }

    /// Decompresses what `encoded` gives.
    pub fn decoder(self, encoded: impl Read + 'static) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::Zstd => Box::new(zstd::Decoder::new(encoded)?),
            Self::Brotli => Box::new(brotli::Decompressor::new(encoded, BROTLI_BUFFER)),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(encoded)),
        })
    }

    fn from_name(name: &str) -> Option<Self> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let named = Self::ALL.into_iter().find(|encoding| is(encoding.name()));
        named.or_else(|| is("x-gzip").then_some(Self::Gzip))
    }
}

impl FromValue for Encoding {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let unknown = || ParseError::new("is not an encoding", r#"write "zstd", "br" or "gzip""#);
        Self::from_name(text.trim()).ok_or_else(unknown)
    }
}

/// How much a request wants each encoding, in thousandths (RFC 9110, section 12.5.3).
#[derive(Clone, Copy, Debug, Default)]
pub struct Accepted {
    weights: [u16; Encoding::ALL.len()],
    identity: u16,
}

impl Accepted {
    /// Reads `Accept-Encoding`. A request without one accepts no encoding.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut named = [None; Encoding::ALL.len()];
        let (mut others, mut identity) = (0, None);
        for item in items(headers, ACCEPT_ENCODING).filter_map(|item| str::from_utf8(item).ok()) {
            let (name, weight) = match item.split_once(';') {
                Some((name, parameter)) => (name.trim_end(), weight(parameter).unwrap_or(0)),
                None => (item, 1000),
            };
            match Encoding::from_name(name) {
                Some(encoding) => named[encoding as usize] = Some(weight),
                None if name == "*" => others = weight,
                None if name.eq_ignore_ascii_case("identity") => identity = Some(weight),
                None => {}
            }
        }
        let weights = named.map(|weight| weight.unwrap_or(others));
        Self { weights, identity: identity.unwrap_or(others) }
    }

    /// The most wanted of `offered`, the earliest winning a tie. `None` means no encoding.
    pub fn best(self, offered: impl IntoIterator<Item = Encoding>) -> Option<Encoding> {
        let weight = |encoding: &Encoding| self.weights[*encoding as usize];
        let wanted = offered.into_iter().filter(|offer| weight(offer) >= self.identity.max(1));
        wanted.min_by_key(|offer| std::cmp::Reverse(weight(offer)))
    }
}

fn weight(parameter: &str) -> Option<u16> {
    let number = parameter.trim().strip_prefix(['q', 'Q'])?.strip_prefix('=')?;
    let share = number.parse().ok().filter(|share: &f32| (0.0..=1.0).contains(share))?;
    Some((share * 1000.0).round() as u16)
}

/// Compresses one body, chunk by chunk. Output gathers in memory until it is taken, so an encoder
/// that is dropped halfway never sends the trailer that would make a broken response look whole.
pub struct Encoder(Codec);

enum Codec {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
}

impl Encoder {
    /// A known `length` lets a small body set up small tables, which is most of its cost.
    pub(super) fn new(encoding: Encoding, level: u32, length: Option<usize>) -> io::Result<Self> {
        let output = Vec::with_capacity(length.unwrap_or(0) / 4);
        Ok(Self(match encoding {
            Encoding::Zstd => {
                let mut encoder = zstd::Encoder::new(output, level as i32)?;
                encoder.window_log(WINDOW_BITS)?;
                encoder.set_pledged_src_size(length.map(|length| length as u64))?;
                Codec::Zstd(encoder)
            }
            Encoding::Brotli => {
                let needed = length.map_or(WINDOW_BITS, |length| length.max(1).ilog2() + 1);
                let window = needed.clamp(10, WINDOW_BITS);
                let encoder = brotli::CompressorWriter::new(output, BROTLI_BUFFER, level, window);
                Codec::Brotli(Box::new(encoder))
            }
            Encoding::Gzip => {
                Codec::Gzip(Box::new(GzEncoder::new(output, flate2::Compression::new(level))))
            }
        }))
    }

    /// Adds to the body.
    pub fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        self.input().write_all(plain)
    }

    /// Makes the output so far enough to decode all that was written.
    pub fn flush(&mut self) -> io::Result<()> {
        self.input().flush()
    }

    /// The output so far, for the caller to empty.
    pub fn output(&mut self) -> &mut Vec<u8> {
        match &mut self.0 {
            Codec::Zstd(encoder) => encoder.get_mut(),
            Codec::Brotli(encoder) => encoder.get_mut(),
            Codec::Gzip(encoder) => encoder.get_mut(),
        }
    }

    /// Ends the body, and gives the rest of the output.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self.0 {
            Codec::Zstd(encoder) => encoder.finish(),
            Codec::Brotli(encoder) => encoder.finish(),
            Codec::Gzip(encoder) => encoder.finish(),
        }
    }

    fn input(&mut self) -> &mut dyn Write {
        match &mut self.0 {
            Codec::Zstd(encoder) => encoder,
            Codec::Brotli(encoder) => encoder,
            Codec::Gzip(encoder) => encoder,
        }
    }
}

/// libdeflate cannot stream, but is faster than zlib.
pub(super) fn gzip_whole(level: u32, plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::new(level as i32).unwrap_or_default());
    let mut output = vec![0; compressor.gzip_compress_bound(plain.len())];
    let length = compressor.gzip_compress(plain, &mut output).map_err(io::Error::other)?;
    output.truncate(length);
    output.shrink_to_fit();
    Ok(output)
}

/// Compresses what `write_body` writes. `declared` is the length that it promised.
pub(super) fn compressing(
    write_body: BodyWriter,
    encoder: Encoder,
    declared: Option<u64>,
) -> BodyWriter {
    Box::new(move |out| {
        let mut writer = CompressingWriter { encoder, out, written: 0, flushed: 0 };
        write_body(&mut writer)?;
        let CompressingWriter { encoder, out, written, .. } = writer;
        // The client no longer sees the declared length, so only this can tell a short body.
        if let Some(declared) = declared.filter(|declared| *declared != written) {
            let cause = format!("the reply declared {declared} bytes and wrote {written}");
            return Err(Error::internal(cause));
        }
        Ok(out.write_all(&encoder.finish()?)?)
    })
}

struct CompressingWriter<'a> {
    encoder: Encoder,
    out: &'a mut dyn Write,
    written: u64,
    flushed: u64,
}

impl CompressingWriter<'_> {
    fn write_output(&mut self) -> io::Result<()> {
        let output = self.encoder.output();
        self.out.write_all(output)?;
        output.clear();
        Ok(())
    }
}

impl Write for CompressingWriter<'_> {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let chunk = &plain[..plain.len().min(MAX_WRITE)];
        self.encoder.write(chunk)?;
        self.written += chunk.len() as u64;
        self.write_output()?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.flushed < self.written {
            self.flushed = self.written;
            self.encoder.flush()?;
            self.write_output()?;
        }
        self.out.flush()
    }
}

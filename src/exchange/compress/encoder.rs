//! One interface over the three compressors.
//!
//! Output gathers in memory until it is taken. So an encoder that is dropped halfway never sends
//! the trailer that would make a broken reply look whole.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use libdeflater::{CompressionLvl, Compressor};

use super::Encoding;
use crate::api::{BodyWriter, Error};

/// A 256 KiB window bounds the memory of each reply in progress, here and in the client.
const WINDOW_BITS: u32 = 18;
const BROTLI_BUFFER: usize = 8 * 1024;
/// The most that is compressed before the output is passed on.
const MAX_WRITE: usize = 64 * 1024;

/// Compresses one body, chunk by chunk.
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

    /// Compresses a body that is all in memory.
    pub(super) fn whole(encoding: Encoding, level: u32, plain: &[u8]) -> io::Result<Vec<u8>> {
        if encoding == Encoding::Gzip {
            return gzip_whole(level, plain);
        }
        let mut encoder = Self::new(encoding, level, Some(plain.len()))?;
        encoder.write(plain)?;
        encoder.finish()
    }

    /// Adds to the body.
    pub fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        self.input().write_all(plain)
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
fn gzip_whole(level: u32, plain: &[u8]) -> io::Result<Vec<u8>> {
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
            self.encoder.input().flush()?;
            self.write_output()?;
        }
        self.out.flush()
    }
}

//! Compresses an app's reply without the app knowing.
//!
//! A compressed reply is another representation, so its entity tag gains a mark: `"v1"` becomes
//! `"v1~gzip"`. The mark comes off the request's conditions before the app compares them, and goes
//! back on its 304. `If-Range` keeps the mark, as ranges are never of the compressed bytes.

use std::io::{self, Write};

use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    ETAG, Entry, IF_MATCH, IF_NONE_MATCH, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Accepted, CompressionConfig, Encoder, Encoding};
use crate::api::{Body, BodyWriter, Content, Error, Response};
use crate::exchange::headers::{declared_length, has_token};

/// The most that is compressed before the output is passed on.
const PIECE: usize = 64 * 1024;

/// What a request said about encodings, kept until its reply is ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Negotiated {
    encoding: Option<Encoding>,
    /// The client asks whether its copy in `encoding` is still good.
    revalidates: bool,
}

impl CompressionConfig {
    /// Chooses the encoding, and turns the request's entity tags back into the app's own.
    pub fn negotiate(&self, request_headers: &mut HeaderMap) -> Negotiated {
        if !self.is_enabled() {
            return Negotiated::default();
        }
        let encoding = Accepted::of(request_headers).best(self.encodings().iter().copied());
        unmark(request_headers, IF_MATCH, &Encoding::ALL);
        let revalidates = unmark(request_headers, IF_NONE_MATCH, encoding.as_slice());
        Negotiated { encoding, revalidates }
    }

    /// Compresses a reply if it should be. Takes time, so call it on the executor.
    pub fn apply(&self, negotiated: Negotiated, response: Response) -> Response {
        if !self.is_enabled() {
            return response;
        }
        let (mut head, body) = response.into_parts();
        let content = match (head.status, negotiated) {
            (StatusCode::NOT_MODIFIED, Negotiated { encoding: Some(held), revalidates: true }) => {
                add_vary(&mut head.headers);
                mark_tag(&mut head.headers, held);
                body.into_content()
            }
            (status, _) if !has_whole_body(status) => body.into_content(),
            _ => self.encode(negotiated.encoding, &mut head.headers, body.into_content()),
        };
        Response::from_parts(head, Body::from_content(content))
    }

    fn encode(&self, wanted: Option<Encoding>, headers: &mut HeaderMap, plain: Content) -> Content {
        let length = match &plain {
            Content::Full(bytes) => Some(bytes.len() as u64),
            Content::Stream(_) => declared_length(headers),
            _ => return plain,
        };
        let covered = headers.get(CONTENT_TYPE).is_some_and(|kind| self.covers(kind, length));
        if !covered || is_final(headers) {
            return plain;
        }
        add_vary(headers);
        let Some(encoding) = wanted else { return plain };
        let encoded = match plain {
            Content::Full(bytes) => match self.compress(encoding, &bytes) {
                Ok(encoded) if encoded.len() < bytes.len() => Content::Full(encoded.into()),
                _ => return Content::Full(bytes),
            },
            Content::Stream(produce) => match self.encoder(encoding) {
                Ok(encoder) => Content::Stream(compressing(produce, encoder, length)),
                Err(_) => return Content::Stream(produce),
            },
            other => return other,
        };
        headers.insert(CONTENT_ENCODING, encoding.header_value());
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        mark_tag(headers, encoding);
        encoded
    }
}

/// Whether `Cache-Control` says `no-transform`.
pub fn forbids_transform(headers: &HeaderMap) -> bool {
    has_token(headers, CACHE_CONTROL, "no-transform")
}

fn has_whole_body(status: StatusCode) -> bool {
    !matches!(status.as_u16(), ..200 | 204..=206 | 304)
}

/// Whether the headers describe these very bytes, which must then stay as they are.
fn is_final(headers: &HeaderMap) -> bool {
    let pins_bytes = |name: &HeaderName| {
        name == CONTENT_ENCODING || name == CONTENT_RANGE || name.as_str().ends_with("digest")
    };
    headers.keys().any(pins_bytes) || forbids_transform(headers)
}

fn add_vary(headers: &mut HeaderMap) {
    if !has_token(headers, VARY, "accept-encoding") && !has_token(headers, VARY, "*") {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

fn mark_tag(headers: &mut HeaderMap, encoding: Encoding) {
    let Some(tag) = headers.get_mut(ETAG) else { return };
    // Apps also write tags without the quotes, and clients send those back as they came.
    let (text, quote) =
        tag.as_bytes().split_at(tag.len() - usize::from(tag.as_bytes().ends_with(b"\"")));
    if let Ok(marked) =
        HeaderValue::try_from([text, b"~", encoding.name().as_bytes(), quote].concat())
    {
        *tag = marked;
    }
}

/// Takes the marks of `encodings` off the tags in a header, and says whether there were any.
fn unmark(headers: &mut HeaderMap, name: HeaderName, encodings: &[Encoding]) -> bool {
    if !headers.contains_key(&name) {
        return false;
    }
    let Entry::Occupied(mut lines) = headers.entry(name) else { return false };
    let mut found = false;
    for line in lines.iter_mut() {
        let Ok(marked) = str::from_utf8(line.as_bytes()) else { continue };
        let plain = encodings.iter().fold(marked.to_owned(), |tags, encoding| {
            let mark = format!("~{}", encoding.name());
            tags.strip_suffix(&mark).unwrap_or(&tags).replace(&format!("{mark}\""), "\"")
        });
        if plain != marked
            && let Ok(plain) = HeaderValue::try_from(plain)
        {
            *line = plain;
            found = true;
        }
    }
    found
}

fn compressing(produce: BodyWriter, encoder: Encoder, declared: Option<u64>) -> BodyWriter {
    Box::new(move |out| {
        let mut writer = Compressing { encoder, out, written: 0, flushed: 0 };
        produce(&mut writer)?;
        let Compressing { encoder, out, written, .. } = writer;
        // The client no longer sees the declared length, so only this can tell a short body.
        if let Some(declared) = declared.filter(|declared| *declared != written) {
            let cause = format!("the reply declared {declared} bytes and wrote {written}");
            return Err(Error::internal(cause));
        }
        Ok(out.write_all(&encoder.finish()?)?)
    })
}

struct Compressing<'a> {
    encoder: Encoder,
    out: &'a mut dyn Write,
    written: u64,
    flushed: u64,
}

impl Compressing<'_> {
    fn pass_on(&mut self) -> io::Result<()> {
        let output = self.encoder.output();
        self.out.write_all(output)?;
        output.clear();
        Ok(())
    }
}

impl Write for Compressing<'_> {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let piece = &plain[..plain.len().min(PIECE)];
        self.encoder.write(piece)?;
        self.written += piece.len() as u64;
        self.pass_on()?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.flushed < self.written {
            self.flushed = self.written;
            self.encoder.flush()?;
            self.pass_on()?;
        }
        self.out.flush()
    }
}

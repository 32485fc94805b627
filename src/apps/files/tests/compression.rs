//! Compressing an app's replies.

use std::io::{self, Read, Write};

use crate::exchange::compress::{Accepted, CompressionConfig, Encoding};
use crate::{Body, Content, Error, Response};
use http::HeaderMap;

use super::site::{Answer, Headers, decoder, head, noise, prose, read};

const TEXT: (&str, &str) = ("content-type", "Text/HTML; charset=utf-8");

fn enabled() -> CompressionConfig {
    read("enabled = true", CompressionConfig::read).unwrap()
}

fn headers(lines: Headers) -> HeaderMap {
    head("GET", "/", lines).headers
}

fn response(status: u16, lines: Headers, body: impl Into<Body>) -> Response {
    let mut response = http::Response::builder().status(status).body(body.into()).unwrap();
    *response.headers_mut() = headers(lines);
    response
}

fn apply(accepted: &str, response: Response) -> Response {
    enabled().apply(enabled().negotiate(&mut headers(&[("accept-encoding", accepted)])), response)
}

/// Everything that was sent, and where each flush came.
#[derive(Default)]
struct Wire {
    sent: Vec<u8>,
    flushes: Vec<usize>,
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.flushes.push(self.sent.len());
        Ok(())
    }
}

fn send(body: Body, wire: &mut Wire) -> crate::Result<()> {
    match body.into_content() {
        Content::Full(bytes) => Ok(wire.write_all(&bytes)?),
        Content::Stream(produce) => produce(wire),
        _ => panic!("the body changed its kind"),
    }
}

fn answer(response: Response) -> Answer {
    let (mut wire, (head, body)) = (Wire::default(), response.into_parts());
    send(body, &mut wire).unwrap();
    Answer { status: head.status.as_u16(), headers: head.headers, body: wire.sent }
}

#[test]
fn negotiation_follows_the_weights_and_then_our_order() {
    for (accepted, chosen) in [
        ("gzip, deflate, br, zstd", "zstd"),
        ("GZIP", "gzip"),
        ("x-gzip", "gzip"),
        ("br;q=0.5, gzip ; Q=0.501", "gzip"),
        ("*", "zstd"),
        ("*, zstd;q=0", "br"),
        ("*;q=0, gzip;q=0.1", "gzip"),
        ("gzip;q=0.5, identity", ""),
        ("gzip;q=0", ""),
        ("gzip;q=2, br;q=NaN, zstd;q=", ""),
        ("gzipped, deflate", ""),
        ("café, gzip", "gzip"),
        ("", ""),
    ] {
        let best = Accepted::of(&headers(&[("accept-encoding", accepted)])).best(Encoding::ALL);
        assert_eq!(best.map_or("", Encoding::name), chosen, "{accepted}");
    }
}

#[test]
fn whole_and_streamed_bodies_decode_to_what_the_app_wrote() {
    let content = prose(200_000);
    let lines =
        [TEXT, ("content-length", "200000"), ("vary", "Cookie"), ("accept-ranges", "bytes")];
    for encoding in ["gzip", "br", "zstd"] {
        for body in [content.clone().into(), Body::from_reader(io::Cursor::new(content.clone()))] {
            let answer = answer(apply(encoding, response(404, &lines, body)));
            assert_eq!(answer.header("content-encoding"), encoding);
            assert_eq!([answer.header("content-length"), answer.header("accept-ranges")], ["", ""]);
            assert!(answer.headers.get_all("vary").iter().eq(["Cookie", "Accept-Encoding"]));
            assert!(answer.body.len() < 20_000 && answer.decoded() == content);
        }
    }
}

#[test]
fn a_flush_makes_all_before_it_readable() {
    for encoding in ["gzip", "br", "zstd"] {
        for first in [b"first".to_vec(), noise(300_000)] {
            let written = first.clone();
            let body = Body::stream(move |out| {
                out.write_all(&written)?;
                out.flush()?;
                Ok(out.write_all(b"second")?)
            });
            let mut wire = Wire::default();
            send(apply(encoding, response(200, &[TEXT], body)).into_body(), &mut wire).unwrap();
            let mut early = vec![0; first.len()];
            decoder(encoding, &wire.sent[..wire.flushes[0]]).read_exact(&mut early).unwrap();
            assert!(early == first, "{encoding}");
        }
    }
}

#[test]
fn a_stream_that_fails_or_ends_short_never_decodes_as_whole() {
    for encoding in ["gzip", "br", "zstd"] {
        for outcome in [Ok(()), Err(Error::internal("broken"))] {
            let body = Body::stream(|out| {
                out.write_all(b"half")?;
                out.flush()?;
                outcome
            });
            let reply = apply(encoding, response(200, &[TEXT, ("content-length", "5000")], body));
            let mut wire = Wire::default();
            assert!(send(reply.into_body(), &mut wire).is_err());
            assert!(decoder(encoding, &wire.sent).read_to_end(&mut Vec::new()).is_err());
        }
    }
}

#[test]
fn some_replies_are_left_alone() {
    let cases: [(u16, Headers, usize); _] = [
        (200, &[("content-type", "text/event-stream")], 5000),
        (200, &[("content-type", "image/png")], 5000),
        (200, &[], 5000),
        (200, &[TEXT], 1023),
        (200, &[TEXT, ("cache-control", "private, No-Transform")], 5000),
        (200, &[TEXT, ("content-encoding", "deflate")], 5000),
        (200, &[TEXT, ("content-digest", "sha-256=:x:")], 5000),
        (204, &[TEXT], 5000),
        (206, &[TEXT], 5000),
        (304, &[TEXT], 5000),
    ];
    for (status, lines, length) in cases {
        let answer = answer(apply("gzip", response(status, lines, prose(length))));
        assert!(answer.headers == headers(lines) && answer.body == prose(length), "{lines:?}");
    }
    let unasked = answer(apply("", response(200, &[TEXT], prose(5000))));
    assert_eq!((unasked.header("vary"), unasked.body.len()), ("Accept-Encoding", 5000));
    let off = CompressionConfig::default();
    let negotiated = off.negotiate(&mut headers(&[("accept-encoding", "gzip")]));
    assert_eq!(off.apply(negotiated, response(200, &[TEXT], prose(5000))).headers().len(), 1);
}

#[test]
fn tags_differ_by_encoding_and_the_app_still_sees_its_own() {
    for (own, marked) in [("\"v1\"", "\"v1~br\""), ("W/\"v1\"", "W/\"v1~br\""), ("v1", "v1~br")] {
        let first = apply("br", response(200, &[TEXT, ("etag", own)], prose(5000)));
        assert_eq!(first.headers()["etag"], marked);

        let mut again = headers(&[("accept-encoding", "br"), ("if-none-match", marked)]);
        let negotiated = enabled().negotiate(&mut again);
        assert_eq!(again["if-none-match"], own);
        let same = answer(enabled().apply(negotiated, response(304, &[("etag", own)], "")));
        assert_eq!((same.header("etag"), same.header("vary")), (marked, "Accept-Encoding"));

        let names = ["if-none-match", "if-range", "if-match"];
        let mut plain = headers(&names.map(|name| (name, marked)));
        enabled().negotiate(&mut plain);
        assert_eq!(names.map(|name| &plain[name]), [marked, marked, own]);
    }
}

#[test]
fn settings_narrow_the_choice_and_name_their_mistakes() {
    let toml = "enabled = true\nencodings = 'gzip'\ntypes = ['*+json']\nlevels.gzip = 9";
    let settings = read(toml, CompressionConfig::read).unwrap();
    let negotiated = settings.negotiate(&mut headers(&[("accept-encoding", "zstd, gzip")]));
    for (kind, encoding) in [("application/ld+json", "gzip"), ("text/html", "")] {
        let reply =
            settings.apply(negotiated, response(200, &[("content-type", kind)], prose(5000)));
        assert_eq!(answer(reply).header("content-encoding"), encoding);
    }
    for (toml, says) in [
        ("encodings = ['deflate']", "is not an encoding"),
        ("types = 'text/html,text/css'", "is not a media type"),
        ("levels.gzip = 10", "from 1 (fastest) to 9"),
    ] {
        let mistake = read(toml, CompressionConfig::read).unwrap_err().to_string();
        assert!(mistake.contains(says), "{mistake}");
    }
}

//! The test app on a server, and a WebSocket client that sends exactly the frames it is given.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::{Client, Server, Site, build_app};

pub const HANDSHAKE: [&str; 4] = [
    "Connection: keep-alive, Upgrade",
    "Upgrade: WebSocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
];

/// The first bytes of final frames.
pub const TEXT: u8 = 0x81;
pub const BINARY: u8 = 0x82;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;
pub const PONG: u8 = 0x8a;

pub fn library() -> &'static Path {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_app("tests/live/app", "live"));
    &BUILT
}

/// A site with the test app at `/live`.
pub fn site(conf: &str) -> Site {
    let site = Site::new(conf);
    site.write("webapps/live/lib/live.so", fs::read(library()).unwrap());
    site
}

/// A masked frame.
pub fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    const MASK: [u8; 4] = [7, 0, 255, 42];
    let (payload, mut frame) = (payload.as_ref(), vec![first]);
    match payload.len() {
        length @ ..126 => frame.push(0x80 | length as u8),
        length @ ..65536 => frame.extend([0xfe].into_iter().chain((length as u16).to_be_bytes())),
        length => frame.extend([0xff].into_iter().chain((length as u64).to_be_bytes())),
    }
    frame.extend(MASK);
    frame.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

pub struct Socket(pub Client);

impl Socket {
    #[track_caller]
    pub fn upgrade(server: &Server, target: &str) -> Self {
        let mut client = server.connect();
        assert_eq!(client.request(&format!("GET {target}"), &HANDSHAKE).head().status, 101);
        Self(client)
    }

    /// Connects to the test app, and waits for its open callback.
    #[track_caller]
    pub fn open(server: &Server, query: &str) -> Self {
        let mut socket = Self::upgrade(server, &format!("/live/ws{query}"));
        assert_eq!(socket.text(), "open -");
        socket
    }

    pub fn say(&mut self, text: &str) -> &mut Self {
        self.0.send(frame(TEXT, text));
        self
    }

    #[track_caller]
    pub fn frame(&mut self) -> (u8, Vec<u8>) {
        let first = self.number(1) as u8;
        let length = match self.number(1) {
            126 => self.number(2),
            127 => self.number(8),
            length => length,
        };
        (first, self.bytes(length))
    }

    /// The next frame that is not a ping.
    #[track_caller]
    pub fn message(&mut self) -> (u8, Vec<u8>) {
        std::iter::repeat_with(|| self.frame()).find(|(first, _)| *first != PING).unwrap()
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        let (first, payload) = self.message();
        assert_eq!(first, TEXT, "{payload:?}");
        String::from_utf8(payload).unwrap()
    }

    /// Expects a close, answers it, and waits for the server to hang up. Gives the code.
    #[track_caller]
    pub fn close_code(&mut self) -> u16 {
        let (first, payload) = self.message();
        assert_eq!(first, CLOSE, "{payload:?}");
        assert!(self.0.send(frame(CLOSE, &payload)).is_closed());
        u16::from_be_bytes([payload[0], payload[1]])
    }

    fn number(&mut self, width: usize) -> usize {
        self.bytes(width).iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
    }

    fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

/// Opens an event stream, and reads up to the end of its first event.
#[track_caller]
pub fn listen(server: &Server, target: &str) -> Client {
    let mut client = server.connect();
    assert_eq!(client.request(&format!("GET {target}"), &[]).head().status, 200);
    while !String::from_utf8(client.chunk().unwrap()).unwrap().contains("data: ") {}
    client
}

/// How many pieces the app got to send before its buffer was full.
pub fn flooded(server: &Server) -> usize {
    server.await_log("; a later send fails: true");
    server.log().split_once("flooded ").unwrap().1.split_once(';').unwrap().0.parse().unwrap()
}

//! The WebSocket protocol, frame by frame.

use crate::rig::{BINARY, CLOSE, HANDSHAKE, PING, PONG, Socket, TEXT, flooded, frame, site};
use crate::support::Server;

#[test]
fn a_handshake_is_checked() {
    let server = site("").start();
    let ask = |path: &str, without: &str, with: &[&str]| {
        let kept = HANDSHAKE.into_iter().filter(|line| !line.starts_with(without));
        let headers: Vec<_> = kept.chain(with.iter().copied()).collect();
        server.connect().request(&format!("GET /live/{path}"), &headers).reply()
    };
    let accepted =
        ask("ws", "-", &["Sec-WebSocket-Protocol: v0, v1", "Sec-WebSocket-Protocol: v2"]);
    assert_eq!(accepted.header("sec-websocket-accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    assert_eq!(accepted.header("sec-websocket-protocol"), Some("v2"));
    assert_eq!(accepted.header("content-length"), None);
    let plain = server.get("/live/ws");
    assert_eq!((plain.status, plain.header("upgrade")), (426, Some("websocket")));
    let old = ask("ws", "Sec-WebSocket-Version", &["Sec-WebSocket-Version: 8"]);
    assert_eq!((old.status, old.header("sec-websocket-version")), (426, Some("13")));
    assert_eq!(ask("ws", "Connection", &[]).status, 426);
    assert_eq!(ask("ws", "Sec-WebSocket-Key", &["Sec-WebSocket-Key: short"]).status, 400);
    for (origin, status) in [
        ("http://localhost", 101),
        ("https://LOCALHOST:443", 101),
        ("https://friend.example", 101),
        ("http://friend.example", 403),
        ("http://localhost:8081", 403),
        ("http://localhost.other.example", 403),
        ("null", 403),
    ] {
        assert_eq!(ask("ws", "-", &[&format!("Origin: {origin}")]).status, status, "{origin}");
    }
    assert_eq!(ask("private/ws", "-", &[]).status, 401);
    let cookie = format!("Cookie: {}", server.get("/live/login").header("set-cookie").unwrap());
    assert_eq!(ask("private/ws", "-", &[&cookie]).status, 101);
}

#[test]
fn messages_come_back_in_order_however_they_are_cut() {
    let server = Server::start("");
    let mut socket = Socket::upgrade(&server, "/bench/ws");
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..40 {
        let (mut wire, mut sent) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..20) {
            let length = random.choice([0, 1, 125, 126, 2047, 2049, 65_535, 65_536]).unwrap();
            let message: Vec<u8> = (0..length).map(|_| random.u8(..)).collect();
            let (start, end) = message.split_at(random.usize(..=length));
            wire.extend(match random.bool() {
                true => frame(BINARY, &message),
                false => [frame(0x02, start), frame(PONG, ""), frame(0x80, end)].concat(),
            });
            sent.push(message);
        }
        let mut rest = &wire[..];
        while !rest.is_empty() {
            let most = random.choice([1, 3, 50_000]).unwrap();
            socket.0.send(rest.split_off(..random.usize(1..=most.min(rest.len()))).unwrap());
        }
        sent.into_iter().for_each(|message| assert!(socket.message() == (BINARY, message)));
    }
    // The second header arrives in two halves.
    let wire = [frame(PING, "there?"), frame(TEXT, "x".repeat(200))].concat();
    socket.0.send(&wire[..15]);
    assert_eq!(socket.message(), (PONG, b"there?".into()));
    socket.0.send(&wire[15..]);
    assert_eq!(socket.text(), "x".repeat(200));
}

#[test]
fn messages_sent_with_the_handshake_or_just_before_the_close_are_answered() {
    let server = site("").start();
    let head = format!("GET /live/ws HTTP/1.1\r\nHost: a\r\n{}\r\n\r\n", HANDSHAKE.join("\r\n"));
    let mut socket = Socket(server.connect());
    socket.0.send([head.into(), frame(TEXT, "é"), frame(CLOSE, b"\x0f\xa1bye")].concat()).head();
    assert_eq!([socket.text(), socket.text()], ["open -", "é"]);
    assert_eq!(socket.message(), (CLOSE, b"\x0f\xa1bye".into()));
    assert!(socket.0.is_closed());
    server.await_log("closed 4001 [bye]");
    Socket::open(&server, "").0.send(frame(CLOSE, ""));
    server.await_log("closed 1005 []");
    drop(Socket::open(&server, ""));
    server.await_log("closed 1006 []");
}

#[test]
fn each_fault_closes_its_own_connection_with_its_code() {
    let server = site("").start();
    let (mut bystander, half) = (Socket::open(&server, ""), vec![0; 1 << 19]);
    for (wire, code) in [
        (frame(TEXT, b"\xff"), 1007),
        ([frame(0x01, b"\xc3"), frame(0x80, b"(")].concat(), 1007),
        (vec![TEXT, 1, b'x'], 1002),
        (frame(0xc1, "reserved bit"), 1002),
        (frame(0x83, "reserved opcode"), 1002),
        (frame(0x80, "continues nothing"), 1002),
        (frame(PING, [0; 126]), 1002),
        (frame(BINARY, vec![0; (1 << 20) + 1]), 1009),
        ([frame(0x02, &half), frame(0, &half), frame(0x80, "x")].concat(), 1009),
        (frame(TEXT, "panic on purpose"), 1011),
        (frame(TEXT, "refuse this"), 1008),
        (frame(TEXT, format!("close {}", "é".repeat(100))), 4000),
    ] {
        let mut socket = Socket::open(&server, "");
        socket.0.send([frame(TEXT, "before"), wire, frame(TEXT, "panic too late")].concat());
        assert_eq!(socket.text(), "before");
        assert_eq!(socket.close_code(), code);
        server.await_log(&format!("closed {code} ["));
    }
    bystander.0.send(frame(BINARY, vec![1; 1 << 20]));
    assert_eq!(bystander.message().1.len(), 1 << 20);
    assert_eq!(server.log().matches("on_message of /live/ws failed: panicked").count(), 1);
}

#[test]
fn a_silent_client_is_pinged_and_then_closed() {
    let server = site("").start();
    let mut socket = Socket::upgrade(&server, "/live/ws?idle=1000");
    let mut pings = 0;
    while pings < 4 {
        if socket.frame().0 == PING {
            socket.0.send(frame(PONG, ""));
            pings += 1;
        }
    }
    assert_eq!(socket.message().0, CLOSE);
    assert!(socket.0.is_closed());
    server.await_log("closed 1001 [the client was silent for too long]");
}

#[test]
fn a_slow_reader_gets_all_that_was_accepted_and_then_a_close() {
    let server = site("").start();
    let mut socket = Socket::open(&server, "");
    socket.say("flood me");
    for number in 0..flooded(&server) {
        assert_eq!(socket.text().parse(), Ok(number));
    }
    assert_eq!(socket.close_code(), 1008);
    server.await_log("closed 1008 [the client reads too slowly]");
}

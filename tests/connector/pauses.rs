//! The server is stopped for longer than its timeouts, while its peers keep their side.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use crate::frames::{self, DATA, HEADERS};
use crate::support::{Server, Signal};

#[test]
fn what_was_sent_during_a_pause_is_on_time() {
    const STREAMED: usize = 16 << 20;
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::with_probe(&format!(
        "[app.remote]\nupstream = 'http://{}'\nreply_timeout = '3s'
         [connector.http]
         keep_alive_timeout = '3s'\nhead_timeout = '3s'\nbody_timeout = '3s'\nwrite_timeout = '3s'",
        upstream.local_addr().unwrap()
    ));
    let [mut idle, mut head, mut small, mut large, mut reader, mut proxied, http2] =
        [(); 7].map(|()| server.connect());
    let mut http2 = frames::connect(http2, 1);
    idle.get("/probe/hello");
    head.send("GET /probe/hello HT");
    small.request("POST /probe/count", &["Content-Length: 2"]).send("x");
    large.request("POST /probe/count", &["Content-Length: 300000"]).send(vec![0; 299_999]);
    reader.request(&format!("GET /probe/stream?bytes={STREAMED}&length={STREAMED}"), &[]);
    http2.send(frames::get(1, "/probe/hello"));
    http2.send(frames::frame(HEADERS, 4, 3, &frames::fields(0x83, "/probe/count")));
    proxied.request("GET /remote/", &[]);
    let (mut upstream, _) = upstream.accept().unwrap();
    assert!(upstream.read(&mut [0; 4096]).unwrap() > 0);
    server.await_status("/executors/default/active", 3);

    server.signal(Signal::STOP);
    idle.request("GET /probe/hello", &[]);
    head.send("TP/1.1\r\nHost: a\r\n\r\n");
    small.send("x");
    large.send("x");
    http2.send(frames::frame(DATA, 1, 3, b"x"));
    upstream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    std::thread::sleep(Duration::from_secs(5));
    server.signal(Signal::CONT);

    assert_eq!(frames::read_body(&mut http2, 3), b"1");
    assert!(frames::read_body(http2.send(frames::window_update(1, 4)), 1).ends_with(b"ello"));
    assert_eq!(reader.reply().body.len(), STREAMED);
    let replies = [idle, head, small, large].map(|mut client| client.reply().text());
    assert_eq!(replies, ["hello", "hello", "2", "300000"]);
    assert_eq!(proxied.reply().status, 204);
}

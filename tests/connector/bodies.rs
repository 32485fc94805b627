//! Request bodies: streaming, limits, `Expect`, and those that are broken or left unread.

use std::io::Write;
use std::net::Shutdown;

use crate::support::{Server, curl};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[test]
fn bodies_of_every_size_come_back_whole() {
    for dispatcher in ["all", "direct"] {
        let server = Server::start(&format!("executor.default.dispatcher = '{dispatcher}'"));
        let mut random = fastrand::Rng::with_seed(1);
        for size in [0, 1, 8192, 65_537, 256 << 10, (256 << 10) + 1, 5 << 20] {
            let body: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(size).collect();
            server.site.write("sent", &body);
            let (sent, got) = (server.site.path("sent"), server.site.path("got"));
            for framing in ["Expect:", "Expect: 100-continue", CHUNKED] {
                let data = format!("@{}", sent.display());
                curl(&[
                    "-H",
                    framing,
                    "--data-binary",
                    &data,
                    "-o",
                    got.to_str().unwrap(),
                    &server.url("/bench/echo"),
                ]);
                assert!(
                    std::fs::read(&got).unwrap() == body,
                    "{dispatcher}, {size} bytes, {framing}"
                );
            }
        }
    }
}

#[test]
fn a_chunked_body_streams_both_ways() {
    for dispatcher in ["all", "direct"] {
        let server = Server::start(&format!("executor.default.dispatcher = '{dispatcher}'"));
        let mut client = server.connect();
        client.request("POST /bench/echo", &[CHUNKED]).send("3\r\none\r\n").head();
        assert_eq!(client.chunk().unwrap(), b"one");
        assert_eq!(client.send("3\r\ntwo\r\n").chunk().unwrap(), b"two");
        assert_eq!(client.send("0\r\n\r\n").chunk().unwrap(), b"");
        assert_eq!(client.get("/bench/hello").status, 200);
    }
}

#[test]
fn a_client_that_does_not_read_slows_its_own_upload() {
    let server = Server::start("");
    let mut client = server.connect();
    client.request("POST /bench/echo", &["Content-Length: 100000000"]);
    client.stream().set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    let taken =
        std::iter::from_fn(|| client.stream().write(&[0; 1 << 16]).ok()).take(1500).sum::<usize>();
    assert!(taken < 50 << 20, "{taken} bytes were taken in");
}

#[test]
fn continue_is_sent_only_when_the_handler_reads() {
    let server = Server::with_probe("");
    let expecting = ["Expect: 100-continue", "Content-Length: 4"];
    let mut client = server.connect();
    assert_eq!(client.request("POST /probe/count", &expecting).reply().status, 100);
    assert_eq!(client.send("body").reply().text(), "4");
    let refusal = client.request("POST /probe/reply?status=403", &expecting).reply();
    assert_eq!((refusal.status, refusal.header("connection")), (403, Some("close")));
}

#[test]
fn a_body_over_the_limit_is_413_however_it_is_framed() {
    let server = Server::with_probe("max_body_size = '1MiB'");
    let mut client = server.connect();
    assert_eq!(client.post("/probe/count", vec![0; 1 << 20]).text(), "1048576");
    let declared = ["Content-Length: 1048577", "Expect: 100-continue"];
    assert_eq!(client.request("POST /probe/count", &declared).reply().status, 413);

    let mut client = server.connect();
    client.request("POST /probe/count", &[CHUNKED]).send("100001\r\n").send(vec![0; (1 << 20) + 1]);
    let refusal = client.reply();
    assert_eq!((refusal.status, refusal.header("connection")), (413, Some("close")));
}

#[test]
fn a_broken_body_is_400_and_never_a_short_one() {
    let server = Server::with_probe("");
    for (framing, sent) in [("Content-Length: 10", 5), ("Content-Length: 1000000", 500_000)] {
        let mut client = server.connect();
        client.request("POST /probe/count", &[framing]).send(vec![0; sent]);
        client.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.reply().status, 400);
    }
    let mut client = server.connect();
    assert_eq!(
        client.request("POST /probe/count", &[CHUNKED]).send("2\r\nok\r\nzz\r\n").reply().status,
        400
    );
    assert!(client.is_closed());
}

#[test]
fn chunked_wins_over_a_length_and_ends_the_connection() {
    let server = Server::with_probe("");
    let mut client = server.connect();
    client
        .request("POST /probe/count", &["Content-Length: 1", CHUNKED])
        .send("3\r\nabc\r\n0\r\n\r\n");
    assert_eq!(client.reply().text(), "3");
    assert!(client.is_closed());
}

#[test]
fn a_modest_unread_body_is_discarded_and_the_connection_kept() {
    let server = Server::with_probe("");
    let mut client = server.connect();
    for (path, status) in [("/probe/hello", 200), ("/nowhere", 404)] {
        for size in [10, 1 << 20] {
            let reply = client.post(path, vec![0; size]);
            assert_eq!((reply.status, reply.header("connection")), (status, None));
        }
    }
    assert_eq!(client.get("/probe/hello").status, 200);
}

#[test]
fn a_client_that_sends_all_of_a_large_unread_body_still_gets_its_reply() {
    let server = Server::with_probe("");
    let mut client = server.connect();
    let reply = client.post("/probe/reply?status=403&body=no", vec![0; 20 << 20]);
    assert_eq!(
        (reply.status, reply.header("connection"), &*reply.text()),
        (403, Some("close"), "no")
    );
}

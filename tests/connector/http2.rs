//! HTTP/2 by prior knowledge, driven by curl, nghttp and h2load.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::support::{Client, Gate, Held, Server, Signal, Site, curl, run};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// A HEADERS frame that asks for `http://a/` on stream 1.
const GET_ROOT: &[u8] = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";

const RST_STREAM: u8 = 3;

/// Its type, its stream and its payload.
fn next_frame(client: &mut Client) -> (u8, u32, Vec<u8>) {
    let mut head = [0; 9];
    client.read_exact(&mut head).unwrap();
    let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
    client.read_exact(&mut payload).unwrap();
    (head[3], u32::from_be_bytes(head[5..].try_into().unwrap()), payload)
}

fn h2(arguments: &[&str]) -> String {
    curl(&[&["--http2-prior-knowledge"], arguments].concat())
}

#[test]
fn requests_look_the_same_as_on_http_1() {
    let server = Server::with_probe("");
    let url = server.url("/probe/describe/./a%20b");
    let text = run(Command::new("nghttp").args(["-H", "cookie: a=1", "-H", "cookie: b=2", &url]));
    for line in
        ["path /describe/a b", "cookie: a=1; b=2", &format!("host: {}", server.address("http"))]
    {
        assert!(text.lines().any(|known| known == line), "{line} in {text}");
    }
}

#[test]
fn head_204_and_304_have_no_body() {
    let server = Server::with_probe("");
    assert!(h2(&["-I", &server.url("/probe/hello")]).contains("content-length: 5"));
    for status in ["204", "304"] {
        let url = server.url(&format!("/probe/reply?status={status}&body=x"));
        assert_eq!(h2(&["-w", "%{http_code} %{http_version}", &url]), format!("{status} 2"));
    }
}

#[test]
fn the_limits_of_http_1_apply() {
    let server = Server::with_probe("max_body_size = 1000");
    let status = |arguments: &[&str], path| {
        h2(&[
            &["-o", "/dev/null", "-w", "%{http_code}", "--path-as-is", &server.url(path)],
            arguments,
        ]
        .concat())
    };
    assert_eq!(status(&[], "/probe/../../x"), "400");
    assert_eq!(status(&["-X", "TRACE"], "/probe/hello"), "501");
    assert_eq!(status(&["-H", "a: b"].repeat(101), "/probe/hello"), "431");
    let text = run(Command::new("nghttp").args([
        "-v",
        "-H",
        &format!("a: {}", "x".repeat(33 << 10)),
        &server.url("/"),
    ]));
    assert!(text.contains(":status: 431"), "{text}");
    server.site.write("body", [0; 1001]);
    let text = run(Command::new("nghttp")
        .arg("-d")
        .arg(server.site.path("body"))
        .arg(server.url("/probe/count")));
    assert!(text.starts_with("413"), "{text}");
}

#[test]
fn many_streams_upload_and_download_at_once() {
    let server = Server::start("");
    server.site.write("body", vec![7; 600_000]);
    let mut h2load = Command::new("h2load");
    h2load.args(["-n120", "-c2", "-m60", "-d"]).arg(server.site.path("body"));
    let report = run(h2load.arg(server.url("/bench/echo")));
    assert!(report.contains("120 2xx") && report.contains("(72000000) data"), "{report}");
}

#[test]
fn a_reply_that_fails_midway_resets_its_stream() {
    let server = Server::with_probe("");
    let text =
        run(Command::new("nghttp").args(["-v", &server.url("/probe/stream?flush&end=panic")]));
    assert!(text.contains("recv RST_STREAM"), "{text}");
}

#[test]
fn one_connection_cannot_take_over_an_executor() {
    for (threads, most) in [(200, 20), (8, 4)] {
        let server = Server::with_probe(&format!("executor.default.max_threads = {threads}"));
        let gate = Gate::default();
        let mut h2load = Command::new("h2load");
        h2load.args(["-n100", "-m100", &server.url(&gate.on("/probe/hold"))]);
        let mut h2load = h2load.stdout(Stdio::null()).spawn().unwrap();
        let held: Vec<Held> = (0..most).map(|_| gate.arrival()).collect();
        assert_eq!(server.get("/probe/hello").status, 200);
        server.await_status("/executors/default/queued", 100 - most);
        assert_eq!(server.status()["executors"]["default"]["active"], most);

        h2load.kill().unwrap();
        h2load.wait().unwrap();
        server.await_status("/connectors/http/connections", 0);
        drop(held);
        server.await_status("/executors/default/completed", most + 1);
    }
}

#[test]
fn uploads_waiting_for_a_thread_do_not_stall_their_neighbour() {
    let site = Site::new("executor.own.max_threads = 1\napp.probe.executor = 'own'");
    let (server, gate) =
        (site.add_probe("probe").write("body", vec![0; 4 << 20]).start(), Gate::default());
    let mut nghttp = Command::new("nghttp");
    nghttp.arg("-d").arg(site.path("body")).arg(server.url(&gate.on("/probe/hold")));
    nghttp.args((0..8).map(|number| server.url(&format!("/probe/count?{number}"))));
    let mut nghttp = nghttp.arg(server.url("/bench/echo")).stdout(Stdio::null()).spawn().unwrap();
    server.await_status("/executors/default/completed", 1);
    nghttp.kill().unwrap();
    nghttp.wait().unwrap();
}

#[test]
fn a_closed_window_is_a_stalled_reader() {
    let server = Server::with_probe("connector.http.write_timeout = '300ms'");
    let mut nghttp = Command::new("nghttp");
    nghttp.args(["--window-bits=0", &server.url("/probe/stream?bytes=999999999999")]);
    nghttp.stderr(Stdio::null()).output().unwrap();
    server.await_status("/executors/default/completed", 1);
}

#[test]
fn an_idle_connection_gets_a_goaway_and_http2_can_be_turned_off() {
    const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0";
    let server = Server::start("connector.http.head_timeout = '300ms'");
    let mut frames = Vec::new();
    server.connect().send(PREFACE).read_to_end(&mut frames).unwrap();
    assert!(frames.windows(GOAWAY.len()).any(|frame| frame == GOAWAY));

    assert!(Server::start("connector.http.http2 = false").connect().send(PREFACE).is_closed());
}

#[test]
fn a_reply_that_is_still_queued_outlasts_the_idle_timeout_and_a_drain() {
    let mut server = Server::start("connector.http.keep_alive_timeout = '100ms'");
    server.site.write("webapps/files/public/a", vec![0; 1 << 20]);
    server.await_status("/apps/files/state", "running");
    // With its output unread, nghttp stops opening the window.
    let mut nghttp = Command::new("nghttp");
    let mut nghttp = nghttp.arg(server.url("/files/a")).stdout(Stdio::piped()).spawn().unwrap();
    nghttp.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // Each of these is closed 2 s after its GOAWAY, which is what the download must be spared.
    for _ in 0..2 {
        server.connect().send(PREFACE).send(GET_ROOT).read_to_end(&mut Vec::new()).unwrap();
    }
    server.signal(Signal::TERM);
    server.await_log("draining");
    assert_eq!(nghttp.wait_with_output().unwrap().stdout.len() + 1, 1 << 20);
    assert!(server.wait().success());
}

#[test]
fn pings_do_not_keep_a_stream_with_a_shut_window_alive() {
    const NO_WINDOW: &[u8] = b"\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0pingping";
    let server = Server::start("connector.http.write_timeout = '300ms'");
    let mut client = server.connect();
    client.send(PREFACE).send(NO_WINDOW).send(GET_ROOT);
    // A ping is answered at once, so each turn reads a frame.
    while next_frame(client.send(PING)).0 != RST_STREAM {}
}

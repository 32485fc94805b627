//! HTTP/2 by prior knowledge, driven by curl, nghttp and h2load.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::frames::{self, DATA, GOAWAY, HEADERS, PREFACE, RST_STREAM, frame, get, next_frame};
use crate::support::{Gate, Held, Server, Signal, Site, certify, curl, run};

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
fn an_empty_reply_has_the_length_that_http_1_gives_it() {
    let site = Site::new("");
    let server = site.add_probe("probe").write("webapps/files/public/empty", "").start();
    for (path, has_length) in [
        ("/files/empty", true),
        ("/files", true),
        ("/probe/reply?status=200&body=", true),
        ("/probe/reply?status=205&body=x", true),
        ("/probe/reply?status=204&body=x", false),
        ("/probe/reply?status=304&body=x", false),
    ] {
        assert_eq!(server.get(path).header("content-length"), has_length.then_some("0"), "{path}");
        let head = h2(&["-i", &server.url(path)]);
        assert_eq!(head.contains("content-length: 0"), has_length, "{path}: {head}");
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
    let server = Server::start("connector.http.head_timeout = '300ms'");
    let mut client = server.connect();
    client.send(PREFACE);
    while next_frame(&mut client).0 != GOAWAY {}
    client.read_to_end(&mut Vec::new()).unwrap();

    assert!(Server::start("connector.http.http2 = false").connect().send(PREFACE).is_closed());
}

#[test]
fn a_reply_that_is_still_queued_outlasts_the_idle_timeout_and_a_drain() {
    let mut server = Server::start("connector.http.keep_alive_timeout = '100ms'");
    server
        .site
        .write("webapps/files/public/a", vec![0; 1 << 20])
        .write("webapps/files/app.toml", "# static");
    server.await_status("/apps/files/state", "running");
    // With its output unread, nghttp stops opening the window.
    let mut nghttp = Command::new("nghttp");
    let mut nghttp = nghttp.arg(server.url("/files/a")).stdout(Stdio::piped()).spawn().unwrap();
    nghttp.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // Each of these is closed 2 s after its GOAWAY, which is what the download must be spared.
    for _ in 0..2 {
        server.connect().send(PREFACE).send(get(1, "/")).read_to_end(&mut Vec::new()).unwrap();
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
    client.send(PREFACE).send(NO_WINDOW).send(get(1, "/"));
    // A ping is answered at once, so each turn reads a frame.
    while next_frame(client.send(PING)).0 != RST_STREAM {}
}

#[test]
fn a_paused_stream_is_reset_alone() {
    let site = Site::new("connector.http.write_timeout = '300ms'");
    site.write("webapps/files/public/video", vec![0; 1 << 20]);
    let (server, gate) = (site.add_probe("probe").start(), Gate::default());
    let mut client = frames::connect(server.connect(), 1000);
    client.send(get(1, &gate.on("/probe/hold")));
    let held = gate.arrival();
    client.send(get(3, "/files/video")).send(get(5, "/probe/stream?bytes=999999999"));
    let resets = std::iter::repeat_with(|| next_frame(&mut client)).filter(|it| it.0 == RST_STREAM);
    let mut streams = Vec::from_iter(resets.take(2).map(|it| it.1));
    streams.sort_unstable();
    assert_eq!(streams, [3, 5]);
    drop(held);
    assert_eq!(frames::read_body(&mut client, 1), b"released");
    assert_eq!(frames::read_body(client.send(get(7, "/probe/hello")), 7), b"hello");
}

#[test]
fn a_stream_that_waits_for_its_turn_is_not_taken_for_a_paused_one() {
    const STREAMS: usize = 8;
    let site = Site::new("connector.http.write_timeout = '1s'");
    let server = site.write("webapps/files/public/a", vec![0; 256 << 10]).start();
    let mut client = server.connect();
    // Only the connection's window holds the streams back.
    client.send(PREFACE).send(frame(4, 0, 0, b"\0\x04\x01\0\0\0"));
    (0..STREAMS as u32).for_each(|n| _ = client.send(get(2 * n + 1, "/files/a")));
    let mut received = 0;
    while received < STREAMS * (256 << 10) {
        let (kind, _, payload) = next_frame(&mut client);
        assert_ne!(kind, RST_STREAM);
        if kind == DATA && !payload.is_empty() {
            received += payload.len();
            std::thread::sleep(std::time::Duration::from_micros(2 * payload.len() as u64));
            client.send(frames::window_update(0, payload.len()));
        }
    }
}

#[test]
fn every_stream_may_be_cancelled_in_the_packet_that_opens_it() {
    let server = Server::with_probe("");
    let mut client = frames::connect(server.connect(), 1000);
    let cancelled =
        |id| [get(id, "/probe/hello"), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])].concat();
    client.send(Vec::from_iter((1..200).step_by(2).flat_map(cancelled)));
    server.await_status("/requests/by_status/abandoned", 100);
    assert_eq!(frames::read_body(client.send(get(201, "/probe/hello")), 201), b"hello");
}

#[test]
fn continue_is_sent_only_when_the_body_is_read() {
    const EXPECT: &[u8] = b"\x0f\x14\x0c100-continue";
    let server = Server::with_probe("");
    let mut client = frames::connect(server.connect(), 1000);
    for (id, path, heads) in [(1, "/probe/hello", 1), (3, "/probe/count", 2)] {
        client.send(frame(HEADERS, 4, id, &[&frames::fields(0x83, path), EXPECT].concat()));
        let mut kinds = Vec::new();
        while !kinds.contains(&DATA) {
            let (kind, stream, _) = next_frame(&mut client);
            if stream == id {
                kinds.push(kind);
            }
            if (kind, stream, kinds.len()) == (HEADERS, 3, 1) {
                client.send(frame(DATA, 1, id, b"body"));
            }
        }
        assert_eq!(kinds.iter().filter(|kind| **kind == HEADERS).count(), heads, "{path}");
    }
}

#[test]
fn the_jdks_client_is_told_to_continue() {
    let tls =
        "connector.https = { listen = '127.0.0.1:0', tls = { cert = 'a.pem', key = 'a.key' } }";
    let site = Site::new(&format!("{tls}\napp.apart.isolation = 'process'"));
    certify(&site, "a", "");
    let server = site.add_probe("probe").add_probe("apart").start();
    let mut java = Command::new("java");
    java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/connector/Upload.java"))
        .arg(site.path("a.pem"));
    java.args(
        ["probe", "apart"].map(|app| format!("https://{}/{app}/count", server.address("https"))),
    );
    assert_eq!(run(&mut java), "HTTP_2 200 500000\n".repeat(2));
}

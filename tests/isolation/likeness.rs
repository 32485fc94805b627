//! An app sees in its own process just what it would in the server's.

use std::fs;
use std::io::Read;
use std::thread;

use crate::rig::{ISOLATED, cookie, get_with, shop, shop_site};
use crate::support::{Gate, Server, Signal, Site, certify, curl, eventually, hash_password};

#[test]
fn a_handler_sees_the_same_request() {
    let crowd: String = (0..150).map(|number| format!("x-{number}: {number}\r\n")).collect();
    let start = "/shop/mirror/a HTTP/1.1\r\nHost: Shop.example:81\r\n";
    let requests = [
        b"GET /shop/x/../mirror/caf%C3%A9;v=1/100%25?q=%20 HTTP/1.1\r\nHost: a\r\n\r\n".to_vec(),
        b"GET /shop/mirror/ HTTP/1.0\r\nx-raw: \xff\r\nte: \xfe\r\n\r\n".to_vec(),
        b"GET http://other.example/shop/mirror/ HTTP/1.1\r\nHost: a\r\n\r\n".to_vec(),
        format!("POST {start}\r\n").into(),
        format!("POST {start}Content-Length: 2\r\n\r\nhi").into(),
        format!("PUT {start}Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n").into(),
        format!("GET {start}Connection: x-a, upgrade\r\nUpgrade: chat\r\nX-A: 1\r\nX-A: 2\r\n\r\n")
            .into(),
        format!("GET {start}X-Forwarded-For: 192.0.2.1\r\nProxy-Authorization: x\r\n\r\n").into(),
        format!("GET {start}Quaycat-Meta: mine\r\nQuaycat-Meta: too\r\n\r\n").into(),
        format!("GET {start}Connection: quaycat-meta\r\nQuaycat-Meta: mine\r\n\r\n").into(),
        format!("GET {start}{crowd}\r\n").into(),
    ];
    for slash in ["reject", "keep"] {
        let conf = format!("[connector.http]\nmax_headers = 200\nencoded_slash = '{slash}'\n");
        let servers = ["", ISOLATED].map(|app| shop_site(&format!("{conf}{app}")).start());
        for request in &requests {
            let [shared, isolated] =
                servers.each_ref().map(|server| server.connect().send(request).reply());
            assert_eq!(shared.status, 200, "{}", shared.text());
            assert_eq!(isolated.text(), shared.text());
        }
    }
}

#[test]
fn the_target_is_untouched_and_no_client_can_strip_or_forge_the_metadata() {
    let server = shop("");
    let forged = "Quaycat-Meta: address=192.0.2.1:1 secure= user=root role=admin path=/shop/pid";
    for headers in
        [&[forged][..], &["Connection: quaycat-meta"], &["Connection: quaycat-meta", forged]]
    {
        let seen = server.connect().request("GET /shop/a/../mirror/b;v=1", headers).reply().text();
        for fact in ["/shop/a/../mirror/b;v=1", "Some(127.0.0.1", "secure: false", "user: None"] {
            assert!(seen.contains(fact), "{seen}");
        }
        assert_eq!(seen.contains("role=admin"), headers.contains(&forged), "{seen}");
    }
}

#[test]
fn a_handler_sees_the_same_peer_over_tls_and_http2() {
    let conf = format!(
        "[connector.https]\nlisten = '127.0.0.1:0'
        tls = {{ cert = 'own.pem', key = 'own.key', client_ca = 'own.pem' }}
        [users]\nann = {{ password = '{}', roles = ['staff'] }}
        [[filter]]\ntype = 'basic_login'\napp = 'shop'\n",
        hash_password("sesame")
    );
    let site = shop_site(&conf);
    certify(&site, "own", "-addext basicConstraints=critical,CA:FALSE");
    let [pem, key] = ["own.pem", "own.key"].map(|file| site.path(file).display().to_string());
    let [shared, isolated] = ["", ISOLATED].map(|app| {
        let server = site.write("server.toml", format!("{conf}{app}")).start();
        let route = format!("::{}", server.address("https"));
        let identity = ["--cacert", &pem, "--cert", &pem, "--key", &key, "--user", "ann:sesame"];
        let target = ["--http2", "--connect-to", &route, "-dhi", "https://localhost/shop/mirror/"];
        curl(&[&identity[..], &target].concat())
    });
    for fact in ["HTTP/2.0", "127.0.0.1", "secure: true", "certificate: Some", "\"staff\""] {
        assert!(shared.contains(fact), "{shared}");
    }
    assert_eq!(isolated, shared);
}

#[test]
fn bodies_stream_and_are_limited_and_compressed() {
    let conf = "[compression]\nenabled = true\nencodings = ['gzip']\nlevels.gzip = 1";
    let site = Site::new(&format!("{ISOLATED}max_body_size = '2MiB'\n{conf}"));
    let server = site.add_probe("shop").start();
    assert_eq!(server.connect().post("/shop/count", vec![0; 2 << 20]).text(), "2097152");
    let too_long = ["Content-Length: 2097153"];
    assert_eq!(server.connect().request("POST /shop/count", &too_long).reply().status, 413);
    let reply = get_with(&server, "/shop/stream?bytes=100000", "Accept-Encoding: br, gzip");
    assert_eq!(reply.header("content-encoding"), Some("gzip"));
    let plain = std::io::read_to_string(flate2::read::GzDecoder::new(&reply.body[..]));
    assert_eq!(plain.unwrap(), "x".repeat(100_000));
    let mut client = server.connect();
    assert!(client.request("GET /shop/stream?flush=1&end=error", &[]).try_reply().is_err());
}

#[test]
fn the_apps_own_settings_for_files_apply_in_its_process() {
    let site = shop_site(ISOLATED);
    let manifest = "[files]\nfallback = 'app.html'\ncache_control_for = { '*.html' = 'x=$${y}' }";
    site.write("webapps/shop/app.toml", manifest).write("webapps/shop/public/app.html", "page");
    let reply = site.start().get("/shop/any/route");
    assert_eq!((&*reply.text(), reply.header("cache-control")), ("page", Some("x=${y}")));
}

#[test]
fn sessions_behave_as_in_the_server() {
    let server = shop("");
    let first = cookie(&server.get("/shop/session"));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| drop(get_with(&server, "/shop/session", &first))));
        }
    });
    let view = |visitor| get_with(&server, "/shop/session?do=view", visitor).text();
    assert_eq!(view(&first), "101");
    let second = cookie(&get_with(&server, "/shop/session?do=renew", &first));
    assert_eq!([view(&first), view(&second)], ["0", "102"]);
    assert_eq!(get_with(&server, "/shop/session?do=bloat", &second).status, 500);
    server.await_log("sessions.max_size");
    assert_eq!(get_with(&server, "/shop/session?do=invalidate", &second).text(), "103");
    assert_eq!(view(&second), "0");
}

#[test]
fn log_lines_keep_their_levels_and_a_request_is_logged_once() {
    let conf = |level| format!("{ISOLATED}[log]\nlevel = '{level}'\n[access_log]\nfile = 'access'");
    let mut server = shop_site(&conf("info")).start();
    server.get("/shop/log");
    server.await_log("ERROR reckless: the last word app=shop request_id=");
    assert_eq!(
        server.log().matches("WARN  reckless: a warning\\nof two lines app=shop").count(),
        1
    );
    assert!(!server.log().contains("a detail"));
    assert!(server.reload(&conf("debug")));
    let mut requests = 1;
    eventually("the child logs at the new level", || {
        requests += 1;
        server.get("/shop/log");
        server.log().contains("DEBUG reckless: a detail app=shop")
    });
    server.stop();
    let access = fs::read_to_string(server.site.path("access")).unwrap();
    assert_eq!(access.matches("GET /shop/log").count(), requests);
}

#[test]
fn websockets_and_event_streams_pass_and_end_properly_at_a_stop() {
    let mut server = Server::start("[app.bench]\nisolation = 'process'");
    let (mut socket, mut events) = (server.connect(), server.connect());
    let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    let handshake = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", key];
    assert_eq!(socket.request("GET /bench/ws", &handshake).head().status, 101);
    let mut frame = [0; 4];
    socket.send(b"\x81\x82\0\0\0\0hi").read_exact(&mut frame).unwrap();
    assert_eq!(&frame, b"\x81\x02hi");
    assert_eq!(events.request("GET /bench/events", &[]).head().status, 200);
    assert!(!events.chunk().unwrap().is_empty());

    server.signal(Signal::TERM);
    socket.read_exact(&mut frame).unwrap();
    assert_eq!((frame[0], u16::from_be_bytes([frame[2], frame[3]])), (0x88, 1001));
    while !events.chunk().unwrap().is_empty() {}
    drop((socket, events));
    assert!(server.wait().success());
    server.await_log("stopped");
    assert!(!server.log().contains("WARN"));
}

#[test]
fn a_client_that_half_closes_is_still_answered() {
    let server = Server::with_probe("app.probe.isolation = 'process'");
    let gate = Gate::default();
    // Each has a connection to the child, which must not be pooled for the next.
    for _ in 0..3 {
        let mut client = server.connect();
        client
            .request(&format!("POST {}", gate.on("/probe/hold")), &["Content-Length: 1"])
            .send("x");
        client.stream().shutdown(std::net::Shutdown::Write).unwrap();
        drop(gate.arrival());
        assert_eq!(client.reply().text(), "released");
    }
}

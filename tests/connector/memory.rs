//! `buffer_memory`, where the fault suite's crowds do not show it.

use std::io::Read;
use std::process::Command;

use crate::frames::{self, DATA, HEADERS, fields, frame};
use crate::support::{Client, Gate, Server, Site, curl, eventually, run};

fn figure(server: &Server, name: &str) -> u64 {
    server.status()["buffer_memory"][name].as_u64().unwrap()
}

/// Clients that have had the head of a reply, and read no more.
fn stall(server: &Server, path: &str, count: usize) -> Vec<(Client, usize)> {
    let open = |_| {
        let mut client = server.connect();
        let head = client.request(&format!("GET {path}"), &[]).head();
        (client, head.header("content-length").map_or(0, |length| length.parse().unwrap()))
    };
    (0..count).map(open).collect()
}

fn is_whole((client, length): &mut (Client, usize)) -> bool {
    client.read_exact(&mut vec![0; *length]).is_ok()
}

#[test]
fn a_reply_or_a_body_that_is_larger_than_the_limit_gets_through() {
    let site = Site::new("buffer_memory = '256KiB'\napp.child.isolation = 'process'");
    let file =
        site.write("webapps/files/public/a", vec![0; 9_000_000]).path("webapps/files/public/a");
    let server = site.add_probe("probe").add_probe("child").start();
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let size = |path: &str| {
            curl(&[protocol, "-o", "/dev/null", "-w", "%{size_download}", &server.url(path)])
        };
        assert_eq!(size("/files/a"), "9000000");
        for app in ["probe", "child"] {
            assert_eq!(size(&format!("/{app}/whole?bytes=9000000")), "9000000");
            assert_eq!(size(&format!("/{app}/stream?bytes=9000000")), "9000000");
            let url = server.url(&format!("/{app}/count"));
            assert_eq!(curl(&[protocol, "-T", file.to_str().unwrap(), &url]), "9000000");
        }
    }
    server.await_status("/buffer_memory/used_bytes", 0);
    assert_eq!(figure(&server, "cuts"), 0);
}

#[test]
fn nobody_is_cut_below_the_limit_and_a_reload_lowers_it() {
    let server = Server::with_probe("");
    let mut clients = stall(&server, "/probe/whole?bytes=8000000", 8);
    assert!(figure(&server, "used_bytes") >= 64_000_000);
    assert!(is_whole(&mut clients.remove(0)));
    assert_eq!(figure(&server, "cuts"), 0);

    assert!(server.reload("buffer_memory = '32MiB'"));
    eventually("it is within the limit", || figure(&server, "used_bytes") <= 32 << 20);
    server.await_log("buffer_memory (33554432 bytes) is used up");
    assert_eq!(clients.iter_mut().map(is_whole).filter(|&is_whole| is_whole).count(), 3);
    let metrics = server.admin("/metrics").text();
    assert!(metrics.contains("quaycat_buffer_memory_limit_bytes 33554432\n"), "{metrics}");
    assert!(metrics.contains("quaycat_buffer_memory_cuts_total 4\n"), "{metrics}");
}

#[test]
fn an_isolated_app_has_the_limit_too() {
    let server = Server::with_probe("buffer_memory = '32MiB'\napp.probe.isolation = 'process'");
    let mut clients = stall(&server, "/probe/whole?bytes=8000000", 8);
    server.await_log("buffer_memory (33554432 bytes) is used up");
    assert!(!is_whole(&mut clients[0]));
    assert!(is_whole(&mut clients[7]));
}

#[test]
fn a_reply_that_ends_with_its_connection_does_not_look_whole_when_cut() {
    let server = Server::with_probe("buffer_memory = '8MiB'");
    let mut first = server.connect();
    first.send("GET /probe/stream?bytes=999999999 HTTP/1.0\r\n\r\n").head();
    let mut others = Vec::new();
    eventually("its writer has failed", || {
        others.extend(stall(&server, "/probe/whole?bytes=3000000", 1));
        server.status()["executors"]["default"]["active"] == 0
    });
    assert!(first.read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn bytes_that_many_clients_share_count_once() {
    let site = Site::new("buffer_memory = '16MiB'");
    let server = site.write("webapps/files/public/a", vec![0; 4 << 20]).add_probe("probe").start();
    let mut clients = stall(&server, "/files/a", 10);
    clients.extend(stall(&server, "/probe/constant", 10));
    let members = stall(&server, "/probe/room", 10);
    eventually("all have joined", || server.get("/probe/room/size").text() == "10");
    assert_eq!(server.get("/probe/say?bytes=1000000&times=4").text(), "said");

    assert!(clients.iter_mut().all(is_whole));
    let event = |letter: &str| format!("data: {}\n\n", letter.repeat(1_000_000));
    let events = ["a", "b", "c", "d"].map(event).concat();
    for (mut member, _) in members {
        let mut text = String::new();
        while text.len() < events.len() {
            let chunk = String::from_utf8(member.chunk().unwrap()).unwrap();
            // A run that takes 15 s is sent heartbeats too.
            text += &chunk.replace(":\n\n", "");
        }
        assert!(text == events);
    }
    assert_eq!(figure(&server, "cuts"), 0);
}

#[test]
fn bodies_that_wait_for_a_thread_are_not_cut_and_newcomers_get_503() {
    let conf = "buffer_memory = '4MiB'\nexecutor.own.max_threads = 1\napp.probe.executor = 'own'";
    let (server, gate) = (Site::new(conf).add_probe("probe").start(), Gate::default());
    let mut holder = server.connect();
    holder.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let (held, mut queued) = (gate.arrival(), Vec::new());
    let mut refused = loop {
        let mut client = server.connect();
        client.request("POST /probe/count", &["Content-Length: 200000"]).send([0; 200_000]);
        eventually("it is queued or refused", || {
            assert_eq!(figure(&server, "cuts"), 0);
            let waiting = server.status()["executors"]["own"]["queued"].as_u64().unwrap();
            waiting + figure(&server, "refusals") > queued.len() as u64
        });
        if figure(&server, "refusals") > 0 {
            break client;
        }
        queued.push(client);
    };
    assert_eq!(refused.reply().status, 503);
    assert_eq!(server.connect().post("/bench/echo", "small").text(), "small");
    assert!((5..20).contains(&queued.len()));
    drop(held);
    for mut client in queued {
        assert_eq!(client.reply().text(), "200000");
    }
}

/// Sends `count` POSTs on one HTTP/2 connection, each with `extra` fields, and with `body` if any.
fn post_streams(server: &Server, count: u32, extra: &[u8], body: Option<&[u8]>) -> Client {
    let mut client = frames::connect(server.connect(), 1 << 20);
    let block = [&fields(0x83, "/probe/count"), extra].concat();
    let mut bytes = Vec::new();
    for id in (0..count).map(|number| 2 * number + 1) {
        bytes.extend(frame(HEADERS, 4, id, &block));
        if let Some(body) = body {
            bytes.extend(frame(DATA, 1, id, body));
        }
    }
    client.send(bytes);
    client
}

fn content_length(length: usize) -> Vec<u8> {
    let length = length.to_string();
    [&[0x0f, 0x0d, length.len() as u8], length.as_bytes()].concat()
}

#[test]
fn http2_heads_count_and_are_cut_while_their_bodies_are_awaited() {
    let server = Server::with_probe("");
    // The header `a`, with 16,000 as an HPACK integer.
    let header = [&[0, 1, b'a', 0x7f, 0x81, 0x7c][..], &[b'a'; 16_000]].concat();
    let extra = [content_length(10), header].concat();
    let clients = Vec::from_iter((0..8).map(|_| post_streams(&server, 10, &extra, None)));
    eventually("the heads count", || figure(&server, "used_bytes") >= 8 * 10 * 30_000);
    assert_eq!(figure(&server, "cuts"), 0);

    // So little would not be cut if it waited on the server.
    assert!(server.reload("buffer_memory = '1MiB'"));
    eventually("it is within the limit", || figure(&server, "used_bytes") <= 1 << 20);
    assert!(figure(&server, "cuts") > 0);
    drop(clients);
    server.await_status("/buffer_memory/used_bytes", 0);
}

#[test]
fn small_bodies_count_while_they_wait_for_a_thread_and_newcomers_get_503() {
    let conf = "buffer_memory = '4MiB'\nexecutor.own.max_threads = 1\napp.probe.executor = 'own'";
    for declared in [content_length(16_000), Vec::new()] {
        let (server, gate) = (Site::new(conf).add_probe("probe").start(), Gate::default());
        let mut holder = server.connect();
        holder.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
        let (held, mut clients) = (gate.arrival(), Vec::new());
        let queued = || server.status()["executors"]["own"]["queued"].as_u64().unwrap();
        while figure(&server, "refusals") == 0 {
            assert!(clients.len() < 30, "nothing is refused");
            clients.push(post_streams(&server, 10, &declared, Some(&[0; 16_000])));
            let sent = 10 * clients.len() as u64;
            eventually("each is queued or refused", || {
                queued() + figure(&server, "refusals") == sent
            });
        }
        assert!(figure(&server, "used_bytes") >= queued() * 14_000);
        assert_eq!(figure(&server, "cuts"), 0);
        drop(held);
        assert_eq!(frames::read_body(&mut clients[0], 1), b"16000");
        server.await_status("/buffer_memory/used_bytes", 0);
    }
}

#[test]
fn too_many_uploads_on_one_connection_get_503_and_nobody_is_cut() {
    let site = Site::new("buffer_memory = '16MiB'\napp.child.isolation = 'process'");
    let file = site.write("body", vec![0; 3_000_000]).path("body");
    let server = site.add_probe("probe").add_probe("child").start();
    for path in ["/probe/count", "/child/count"] {
        let mut slow = server.connect();
        slow.request(&format!("POST {path}"), &["Content-Length: 200000"]).send([0; 100_000]);

        let mut h2load = Command::new("h2load");
        let report =
            run(h2load.args(["-n100", "-c1", "-m100", "-d"]).arg(&file).arg(server.url(path)));
        let codes = report.lines().find_map(|line| line.strip_prefix("status codes: ")).unwrap();
        let counts = Vec::from_iter(codes.split(' ').flat_map(str::parse::<u32>));
        // A child has a limit of its own, and may refuse some that the server admits.
        assert!(counts[0] > 0 && counts[0] + counts[3] == 100, "{path}: {report}");

        assert_eq!(slow.send([0; 100_000]).reply().text(), "200000");
        assert_eq!(figure(&server, "cuts"), 0);
    }
}

/// Serves 128 MiB of files that can be cached, and gives their paths.
fn with_many_files(conf: &str) -> (Server, Vec<String>) {
    let site = Site::new(conf);
    for number in 0..32 {
        site.write(&format!("webapps/files/public/{number}"), vec![0; 4 << 20]);
    }
    (site.add_probe("probe").start(), (0..32).map(|number| format!("/files/{number}")).collect())
}

#[test]
fn the_file_cache_makes_way_for_buffers() {
    let (server, paths) = with_many_files("file_cache_size = '128MiB'");
    let resident_mib = || server.proc_status("RssAnon") >> 10;
    paths.iter().for_each(|path| assert_eq!(server.get(path).status, 200));
    assert!(resident_mib() > 100);
    let mut clients = stall(&server, "/probe/whole?bytes=8000000", 16);
    assert!(figure(&server, "used_bytes") >= 128_000_000);
    eventually("the files have left memory", || resident_mib() < 190);
    assert!(clients.iter_mut().all(is_whole));
}

#[test]
fn cached_files_count_while_they_wait_on_clients() {
    let (server, paths) = with_many_files("buffer_memory = '32MiB'");
    let mut clients = Vec::from_iter(paths.iter().flat_map(|path| stall(&server, path, 3)));
    eventually("it is within the limit", || figure(&server, "used_bytes") <= 32 << 20);
    assert!(!is_whole(&mut clients[0]));
    assert!(is_whole(clients.last_mut().unwrap()));
}

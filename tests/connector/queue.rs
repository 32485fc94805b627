//! Every wait for a thread is in the executor's one queue, whichever share it waits for.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::saturation::occupy;
use crate::support::{Client, Gate, Held, Server, Site, curl};

/// A server with the probe app under each of these names, and no other app.
fn start(conf: &str, apps: &[&str]) -> Server {
    let site = Site::new(conf);
    apps.iter().for_each(|app| _ = site.add_probe(app));
    site.start_command(site.quaycat().args(&Site::arguments()[..5]))
}

/// Sends `count` GETs, each on a connection of its own.
fn send(server: &Server, target: &str, count: usize) -> Vec<Client> {
    let mut clients: Vec<Client> = (0..count).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.request(&format!("GET {target}"), &[]));
    clients
}

fn figures<const N: usize>(server: &Server, keys: [&str; N]) -> [u64; N] {
    let status = server.status();
    keys.map(|key| status["executors"]["default"][key].as_u64().unwrap())
}

/// An HTTP/2 client that only sends.
struct Http2 {
    client: Client,
    next_stream: u32,
}

impl Http2 {
    fn connect(server: &Server) -> Self {
        let mut client = server.connect();
        client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
        Self { client, next_stream: 1 }
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let head = [0, 0, payload.len() as u8, kind, flags];
        self.client.send([&head[..], &stream.to_be_bytes(), payload].concat());
    }

    fn get(&mut self, target: &str) {
        let fields = [b"\x82\x86\x01\x01a\x04", &[target.len() as u8][..], target.as_bytes()];
        self.frame(1, 5, self.next_stream, &fields.concat());
        self.next_stream += 2;
    }

    fn cancel_last(&mut self) {
        self.frame(3, 0, self.next_stream - 2, &[0, 0, 0, 8]);
    }
}

#[test]
fn a_request_has_one_deadline_though_its_apps_share_is_freed_meanwhile() {
    let server = start("[executor.default]\nmax_threads = 4\nqueue_timeout = '3s'", &["a", "b"]);
    let gate = Gate::default();
    let _other = occupy(&server, &gate, "/b/hold");
    let mut own: Vec<_> = (0..3).map(|_| occupy(&server, &gate, "/a/hold")).collect();
    let (url, begun) = (&server.url("/a/hello"), Instant::now());
    thread::scope(|scope| {
        let replies = ["--http1.1", "--http2-prior-knowledge"].map(|version| {
            scope.spawn(move || curl(&[version, "-o", "/dev/null", "-w", "%{http_code}", url]))
        });
        server.await_status("/executors/default/queued", 2);
        // Two thirds of the way through, the app has room again but the other takes the thread.
        thread::sleep(Duration::from_secs(2));
        let _later = send(&server, &gate.on("/b/hold"), 1);
        server.await_status("/executors/default/queued", 3);
        own.pop();
        let (_held, freed) = (gate.arrival(), Instant::now());
        assert_eq!(replies.map(|reply| reply.join().unwrap()), ["503"; 2]);
        assert!(begun.elapsed() >= Duration::from_secs(3));
        assert!(freed.elapsed() < Duration::from_millis(2900), "the clock started again");
    });
    assert_eq!(figures(&server, ["expired", "rejected"]), [2, 0]);
}

#[test]
fn with_no_queue_a_request_beyond_its_apps_share_is_refused_at_once() {
    let (server, gate) = (start("executor.default.kind = 'fixed'", &["a", "b"]), Gate::default());
    let _running: Vec<_> = (0..150).map(|_| occupy(&server, &gate, "/a/hold")).collect();
    for mut client in send(&server, "/a/hello", 150) {
        assert_eq!(client.reply().status, 503);
    }
    assert_eq!(figures(&server, ["active", "queued", "rejected"]), [150, 0, 150]);
    assert_eq!(server.get("/b/hello").status, 200);
}

#[test]
fn requests_that_wait_for_their_share_count_as_queued_and_against_the_queue() {
    let server = start("[executor.default]\nmax_threads = 8\nqueue = 10", &["a", "b"]);
    let gate = Gate::default();
    let running: Vec<_> = (0..6).map(|_| occupy(&server, &gate, "/a/hold")).collect();
    let mut waiting = send(&server, "/a/hello", 10);
    server.await_status("/executors/default/queued", 10);
    assert_eq!(figures(&server, ["active", "held_back", "submitted_count"]), [6, 10, 16]);
    let since = Instant::now();
    assert_eq!(server.get("/a/hello").status, 503);
    assert_eq!(server.get("/b/hello").status, 200);

    let total_wait = || server.status()["executors"]["default"]["queue_wait"]["sum_seconds"].take();
    let (before, waited) = (total_wait().as_f64().unwrap(), since.elapsed().as_secs_f64());
    drop(running);
    assert!(waiting.iter_mut().all(|client| client.reply().status == 200));
    assert!(total_wait().as_f64().unwrap() - before >= 10.0 * waited);
}

/// Sends two requests for each that it lets finish, until the server sheds.
fn overload(server: &Server, gate: &Gate, mut send_one: impl FnMut(&str)) {
    for round in 1..=450 {
        (0..2).for_each(|_| send_one(&gate.on("/a/hold")));
        drop(gate.arrival());
        thread::sleep(Duration::from_millis(10));
        let [rejected, queued] = figures(server, ["rejected", "queued"]);
        if rejected > 0 {
            // At most 100 finish in a second, so a tenth of a second's work is 10.
            return assert!(queued <= 15, "{queued} still wait in round {round}");
        }
    }
    panic!("it never shed");
}

#[test]
fn adaptive_sheds_beside_an_idle_app() {
    let server = start("[executor.default]\nkind = 'adaptive'\nmax_threads = 4", &["a", "b"]);
    let mut clients = Vec::new();
    overload(&server, &Gate::default(), |target| clients.extend(send(&server, target, 1)));
    assert_eq!(server.get("/b/hello").status, 200);
}

#[test]
fn adaptive_sheds_over_http2() {
    let conf = "executor.default.kind = 'adaptive'\nconnector.http.http2_running = 1";
    let server = start(conf, &["a"]);
    let mut clients: Vec<_> = (0..6).map(|_| Http2::connect(&server)).collect();
    overload(&server, &Gate::default(), |target| {
        clients.rotate_left(1);
        clients[0].get(target);
    });
}

#[test]
fn an_app_with_nothing_running_gets_a_thread_however_many_hang() {
    let (server, gate) = (start("", &["a", "b", "c"]), Gate::default());
    let _first: Vec<_> = (0..150).map(|_| occupy(&server, &gate, "/a/hold")).collect();
    let _second = send(&server, &gate.on("/b/hold"), 60);
    server.await_status("/executors/default/submitted_count", 210);
    assert_eq!(figures(&server, ["active"]), [200]);
    assert_eq!(server.get("/c/hello").status, 200);
}

#[test]
fn an_app_that_hangs_does_not_starve_another_on_the_same_http2_connection() {
    let server = start("connector.http.http2_running = 2", &["a", "b"]);
    let (mut client, gate) = (Http2::connect(&server), Gate::default());
    let _hung = [(); 2].map(|()| {
        client.get(&gate.on("/a/hold"));
        gate.arrival()
    });
    (0..3).for_each(|_| client.get(&gate.on("/b/hold")));
    server.await_status("/executors/default/queued", 2);
    (0..3).for_each(|_| drop(gate.arrival()));
    server.await_status("/executors/default/completed", 3);
}

#[test]
fn without_a_queue_an_http2_connection_is_not_refused_beside_idle_threads() {
    let server = start("[executor.default]\nkind = 'fixed'\nmax_threads = 40", &["a"]);
    let (mut client, gate) = (Http2::connect(&server), Gate::default());
    (0..41).for_each(|_| client.get(&gate.on("/a/hold")));
    let _held: Vec<Held> = (0..40).map(|_| gate.arrival()).collect();
    server.await_status("/executors/default/rejected", 1);
}

#[test]
fn an_app_beside_others_that_hold_every_thread_runs_one_request_after_another() {
    let server = start("[executor.default]\nmax_threads = 2", &["a", "b", "c"]);
    let gate = Gate::default();
    let _hung = ["/a/hold", "/b/hold"].map(|path| occupy(&server, &gate, path));
    let mut clients = send(&server, &gate.on("/c/hold"), 3);
    server.await_status("/executors/default/queued", 2);
    (0..3).for_each(|_| drop(gate.arrival()));
    assert!(clients.iter_mut().all(|client| client.reply().status == 200));
}

#[test]
fn with_more_apps_than_threads_each_still_gets_one() {
    for kind in quaycat::executor::Kinds::default().names() {
        let conf = format!("[executor.default]\nkind = '{kind}'\nmax_threads = 2\nqueue = 0");
        let (server, gate) = (start(&conf, &["a", "b", "c", "d"]), Gate::default());
        let hung = ["/a/hold", "/b/hold", "/c/hold"].map(|path| occupy(&server, &gate, path));
        assert_eq!(server.get("/d/hello").status, 200, "{kind}");
        assert_eq!(server.get("/a/hello").status, 503, "{kind}");
        drop(hung);
        server.await_status("/executors/default/submitted_count", 0);
        assert!(figures(&server, ["threads"])[0] <= 2, "{kind}");
    }
}

#[test]
fn a_handler_that_has_run_is_never_refused_while_streams_hold_their_share() {
    let conf = "[executor.default]\nqueue = 0\nqueue_timeout = '200ms'";
    let (server, gate) = (start(conf, &["a"]), Gate::default());
    let _streams: Vec<_> = (0..150).map(|_| occupy(&server, &gate, "/a/stream")).collect();
    let reply = server.connect().post("/a/stream?bytes=100000", "");
    assert_eq!((reply.status, reply.body.len()), (200, 100_000));
    assert_eq!(server.get("/a/stream").status, 200);
    assert_eq!(figures(&server, ["rejected", "expired"]), [0, 0]);

    // An upload that streams has not run yet.
    let mut upload = server.connect();
    upload.request("POST /a/count", &["Content-Length: 9", "Expect: 100-continue"]);
    assert_eq!(upload.reply().status, 503);
    let mut paused = server.connect();
    assert_eq!(
        paused.request("POST /a/count", &["Transfer-Encoding: chunked"]).reply().status,
        503
    );
}

#[test]
fn an_http2_cancel_before_the_first_flush_fails_the_write() {
    let (server, gate) = (start("connector.http.write_timeout = '1h'", &["a"]), Gate::default());
    let mut client = Http2::connect(&server);
    client.get(&format!("{}&early&bytes=999999999999", gate.on("/a/stream")));
    let held = gate.arrival();
    client.cancel_last();
    server.await_status("/requests/in_flight", 0);
    drop(held);
    server.await_status("/executors/default/completed", 1);
}

fn running(server: &Server) -> usize {
    server.status()["running"].as_array().unwrap().len()
}

#[test]
fn requests_stay_listed_when_a_reload_replaces_or_drops_their_executor() {
    let conf = "app.a.executor = 'own'\nexecutor.own.kind = ";
    for next in [&format!("{conf}'jetty'"), ""] {
        let (server, gate) = (start(&format!("{conf}'tomcat'"), &["a"]), Gate::default());
        let (mut clients, held): (Vec<Client>, Vec<Held>) =
            (0..5).map(|_| occupy(&server, &gate, "/a/hold")).unzip();
        assert!(server.reload(next));
        assert_eq!(server.get("/a/hello").status, 200);
        server.await_status("/executors/own/active", 5);
        assert_eq!(running(&server), 5);
        let metrics = server.admin("/metrics").text();
        let (_, age) = metrics.split_once("oldest_request_seconds{executor=\"own\"} ").unwrap();
        assert!(age.lines().next().unwrap().parse::<f64>().unwrap() > 0.0);

        drop(held);
        assert!(clients.iter_mut().all(|client| client.reply().status == 200));
        assert_eq!(running(&server), 0);
        if next.is_empty() {
            server.await_status("/executors/own", serde_json::Value::Null);
        }
    }
}

#[test]
fn an_expired_drain_refuses_the_versions_queued_requests() {
    let conf = "deploy.drain_timeout = '200ms'\n[executor.default]\nmax_threads = 1\n\
                queue_timeout = '1h'";
    let (server, gate) = (start(conf, &["a"]), Gate::default());
    let (mut hung, _held) = occupy(&server, &gate, "/a/hold");
    let mut queued = send(&server, "/a/hello", 1).remove(0);
    server.await_status("/executors/default/queued", 1);
    fs::remove_dir_all(server.site.path("webapps/a")).unwrap();
    assert!(server.reload(conf));
    assert_eq!((queued.reply().status, hung.reply().status), (503, 504));
}

#[test]
fn jetty_keeps_a_thread_in_reserve_for_the_next_request() {
    for (reserved, idle) in [(0, 0), (1, 1)] {
        let conf = format!(
            "[executor.default]\nkind = 'jetty'\nmin_threads = 0\nreserved_threads = {reserved}"
        );
        let (server, gate) = (start(&conf, &["a"]), Gate::default());
        let _first = occupy(&server, &gate, "/a/hold");
        assert_eq!(figures(&server, ["active", "idle"]), [1, idle]);
        let _second = occupy(&server, &gate, "/a/hold");
        assert_eq!(figures(&server, ["threads"]), [2]);
    }
}

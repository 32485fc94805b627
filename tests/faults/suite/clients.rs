//! Clients that are idle, slow, or gone.

use std::io::Write;
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use super::SuiteRun;
use super::requests::{HELLO, WORKLOAD, ask, get, get_with, latch, open_connections, post, upload};
use super::requests::{SPILLED, spilled_parts};
use super::results::Expected;
use super::runner::{FaultRunner, Ordinary, at_once};
use crate::support::{Client, Server, eventually};

/// Keeps a fault up while ordinary requests are timed. The full time passes the 5 s after which a
/// stalled client makes way.
fn linger(suite_run: &SuiteRun) {
    thread::sleep(Duration::from_millis(suite_run.pick(200, 6000)));
}

fn await_connections(server: &Server, count: usize) {
    eventually("every client is connected", || {
        server.status()["connectors"]["http"]["connections"].as_u64() >= Some(count as u64)
    });
}

/// Connections that say nothing, or nothing more, can all be used afterwards.
pub fn idle(suite_run: &SuiteRun) {
    let server = suite_run.start(&suite_run.site(WORKLOAD));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (count, hello) = (suite_run.pick(200, 10_000), get("/bench/hello"));
        let mut used = open_connections(&server, count / 2, b"");
        for client in &mut used {
            results.record(&ask(client, &hello), Expected::body(HELLO));
        }
        let silent = open_connections(&server, count / 2, b"");
        await_connections(&server, count);
        linger(suite_run);
        for mut client in silent.into_iter().chain(used) {
            results.record(&ask(&mut client, &hello), Expected::body(HELLO));
        }
        format!("{count} idle connections, half of them never used; then a request on each")
    });
}

/// Heads that come a byte at a time.
pub fn slow_heads(suite_run: &SuiteRun) {
    let server = suite_run.start(&suite_run.site(WORKLOAD));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (count, head) = (suite_run.pick(50, 2000), get("/bench/hello"));
        let mut clients = open_connections(&server, count, b"");
        let (last, slow) = head.split_last().unwrap();
        for byte in slow {
            clients.iter_mut().for_each(|client| _ = client.send([*byte]));
            thread::sleep(Duration::from_millis(suite_run.pick(5, 100)));
        }
        for mut client in clients {
            results.record(&ask(&mut client, &[*last]), Expected::body(HELLO));
        }
        format!("{count} heads sent a byte at a time")
    });
}

/// Uploads that stall once they are large enough to need a thread.
pub fn slow_uploads(suite_run: &SuiteRun) {
    // Threads are under trial here. `buffers` has the crowds that pass the usual `buffer_memory`.
    let server = suite_run.start(&suite_run.site(&format!("{WORKLOAD}buffer_memory = '1GiB'")));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (count, request) = (suite_run.pick(200, 500), upload("/bench/upload", 1, "a", SPILLED));
        let (most, rest) = request.split_at(request.len() - 100);
        let mut clients = open_connections(&server, count, most);
        linger(suite_run);
        clients.iter().for_each(|client| _ = client.stream().write_all(rest));
        let size = SPILLED.to_string();
        for client in &mut clients {
            results.record(&client.try_reply(), Expected::body(&size).or_refusal(&[408]));
        }
        results.require(spilled_parts(&server.site) == 0, "temporary files were left");
        format!("{count} uploads stall after 1 MiB, and then go on")
    });
}

/// Clients that ask for a long streamed reply and do not read it.
pub fn slow_readers(suite_run: &SuiteRun) {
    let server = suite_run.start(&suite_run.site(WORKLOAD));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let count = suite_run.pick(30, 500);
        let clients = open_connections(&server, count, &get("/bench/stream?kib=4096"));
        linger(suite_run);
        let whole = vec![b'x'; 4 << 20];
        thread::scope(|scope| {
            for mut client in clients {
                let expected = Expected::body(&whole).or_cut();
                scope.spawn(move || results.record(&client.try_reply(), expected));
            }
        });
        results.require(results.right() > 0, "every reader was cut off");
        format!("{count} clients leave a 4 MiB stream unread, and then read on")
    });
}

/// Clients that close or reset at each stage of a request.
pub fn vanishing(suite_run: &SuiteRun) {
    let site = suite_run.site(WORKLOAD);
    site.write("webapps/files/public/large.bin", vec![b'x'; 8 << 20]);
    let server = suite_run.start(site.add_probe("probe"));
    let cut = |request: Vec<u8>| request[..request.len() - 20].to_vec();
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    // What is sent, and the status of a head that is read before leaving.
    let stages = [
        (Vec::new(), None),
        (cut(get("/bench/hello")), None),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), None),
        (cut(post("/bench/echo", "", &[b'x'; 1000])), None),
        (cut(upload("/bench/upload", 1, "a", SPILLED)), None),
        (get("/probe/latch"), None),
        (get("/bench/hello").repeat(5), Some(200)),
        (get("/bench/stream?kib=1000000"), Some(200)),
        (get("/files/large.bin"), Some(200)),
        (get("/bench/events"), Some(200)),
        (get_with("/bench/ws", upgrade), Some(101)),
    ];
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (clients, rounds, _latch) = (4, suite_run.pick(4, 100), latch(&site));
        at_once(clients, |_| {
            let mut witness = server.connect();
            for (round, (bytes, status)) in
                (0..rounds).flat_map(|n| stages.iter().map(move |s| (n, s)))
            {
                let mut client = Client::connect(server.address("http"));
                client.send(bytes);
                let head = status.map(|_| client.head().status);
                results.require(head == *status, format_args!("{head:?} came for {status:?}"));
                let resets = (round % 2 == 0).then_some(Duration::ZERO);
                SockRef::from(client.stream()).set_linger(resets).unwrap();
                drop(client);
                results.record(&ask(&mut witness, &get("/bench/hello")), Expected::body(HELLO));
            }
        });
        format!("{} clients close or reset at each of {} stages", clients * rounds, stages.len())
    });
    assert_eq!(spilled_parts(&site), 0);
}

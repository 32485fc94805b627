//! Each kind of client that fills buffers, many at a time, under a memory cap.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rustix::process::Resource;
use socket2::{Domain, Socket, Type};

use super::SuiteRun;
use super::requests::{WORKLOAD, ask_once, get, get_with, post};
use super::results::{Expected, Results};
use super::runner::{FaultRunner, Ordinary};
use super::usage::limit;
use crate::support::{Client, PATIENCE, Server, Site, eventually};

const DATA_CAP_MIB: u64 = 1024;
/// The cap counts each handler thread's whole stack, of which little is ever touched.
const STACK_MIB: u64 = 8;
const STREAMS: u32 = 100;
/// The longest body that is gathered before it has a thread.
const GATHERED: usize = 256 << 10;
const LARGE_FILE: usize = 5 << 20;
const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

/// What each of a crowd of clients does before it stalls.
enum Stall {
    /// Asks for this path, whose reply has this many bytes, and reads nothing.
    Reply(&'static str, usize),
    /// Sends these bytes on HTTP/1.
    Sending(Vec<u8>),
    /// Sends these bytes on HTTP/2, once it has the server's settings.
    Http2(Vec<u8>),
}

/// However many clients stall, memory stays bounded and others upload and download.
pub fn buffers(suite_run: &SuiteRun) {
    let (budget, most_mib) = suite_run.pick(("buffer_memory = '16MiB'", 128), ("", 512));
    let site = suite_run.site(&format!(
        "{WORKLOAD}{budget}\ncompression.enabled = true\n\
         app.child = {{ isolation = 'process', idle_connection_timeout = '300ms' }}"
    ));
    site.write("webapps/files/public/large.bin", vec![b'x'; LARGE_FILE]);
    let mut random = fastrand::Rng::with_seed(1);
    let text = Vec::from_iter((0..LARGE_FILE).map(|_| random.alphanumeric() as u8));
    site.write("webapps/files/public/large.txt", text);
    site.add_probe("probe").add_probe("child");

    let short = |mut bytes: Vec<u8>| Stall::Sending(bytes.drain(..bytes.len() - 1).collect());
    let body = post("/probe/count", "", &[b'x'; GATHERED]);
    let head = get_with("/bench/hello", &format!("A: {}\r\n", "a".repeat(30_000)));
    let compressed = get_with("/files/large.txt", "Accept-Encoding: zstd\r\n");
    let frame = [&[0x82, 0xff][..], &(1u64 << 20).to_be_bytes(), &[0; 4], &[0; 1 << 20]].concat();
    let message = [get_with("/bench/ws", UPGRADE), frame].concat();
    let unread = |path| Stall::Http2(unread_streams(path));
    // The kernel takes a megabyte from each of a few clients, so the small form asks for more.
    let whole = suite_run.pick(
        Stall::Reply("/probe/whole?bytes=3000000", 3_000_000),
        Stall::Reply("/probe/whole?bytes=1000000", 1_000_000),
    );
    let crowds = [
        ("leave a file unread on 100 streams", (12, 800), unread("/files/large.bin")),
        ("leave a file unread", (150, 5000), Stall::Reply("/files/large.bin", LARGE_FILE)),
        ("leave a compressed file unread", (20, 2000), Stall::Sending(compressed)),
        ("stop a byte short of a 256 KiB body", (200, 14_000), short(body)),
        ("do so on 100 streams", (3, 400), Stall::Http2(short_bodies())),
        ("stop a byte short of a 30 kB head", (200, 14_000), short(head)),
        ("send 100 heads of 30 kB and no body", (40, 300), Stall::Http2(heads_without_bodies())),
        ("leave a whole 1 MB reply unread", (50, 2500), whole),
        ("leave 100 of 100 kB unread", (4, 200), unread("/probe/whole?bytes=100000")),
        ("do so beside a full file cache", (4, 200), unread("/probe/whole?bytes=100000")),
        ("leave 100 of 15 kB unread", (20, 800), unread("/probe/whole?bytes=15000")),
        ("leave 100 streams of 500 kB unread", (2, 50), unread("/probe/stream?bytes=500000")),
        ("leave 100 proxied replies unread", (6, 50), unread("/child/whole?bytes=200000")),
        ("stop a byte short of a 1 MiB message", (50, 2500), short(message)),
        ("stall in a WebSocket room", (30, 2500), Stall::Sending(get_with("/probe/room", UPGRADE))),
        ("stall on 100 event streams of a room", (1, 25), unread("/probe/room")),
    ];
    for (what, (quick, full), stall) in crowds {
        let count = suite_run.pick(quick, full);
        // A server for each, as the cap also counts heaps whose pages have been given back.
        let server = suite_run.start(&site);
        limit(
            &server,
            Resource::Data,
            Some((DATA_CAP_MIB + suite_run.pick(12, 200) * STACK_MIB) << 20),
        );
        if what.ends_with("cache") {
            fill_file_cache(&site, &server, suite_run.pick(8, 256));
        }
        let runner = FaultRunner::new(suite_run, &server, Ordinary::Handler);
        runner.run(|results| {
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| upload_and_download(&server, results, &is_over));
                let crowd = scope.spawn(|| {
                    // A small budget would fill within one time slice, in which a bystander that
                    // has lost its core cannot be told from the crowd.
                    let pause =
                        Duration::from_millis(suite_run.pick((1500 / count as u64).min(30), 0));
                    let arrivals = (0..count).inspect(|_| thread::sleep(pause));
                    let clients = Vec::from_iter(arrivals.map(|_| connect(&server, &stall)));
                    if what.ends_with("room") {
                        flood_room(&server, results);
                    }
                    await_steady(&server);
                    clients
                });
                let clients = crowd.join();
                is_over.store(true, SeqCst);
                if let Stall::Reply(_, length) = stall {
                    let whole = vec![b'x'; length];
                    let expected = Expected::body(&whole).or_refusal(&[503]).or_cut();
                    for client in clients.unwrap().into_iter().step_by(count / 5).flatten() {
                        results.record(&Client::from(client).try_reply(), expected);
                    }
                }
            });
            eventually("every buffer is free", || figure(&server, "used_bytes") == 0);
            let (cuts, peak) = (figure(&server, "cuts"), server.proc_status("VmHWM") >> 10);
            results.require(peak < most_mib, "it took too much memory");
            format!("{count} clients {what}; {cuts} are cut; peak {peak} MiB")
        });
    }
}

fn figure(server: &Server, name: &str) -> u64 {
    server.status()["buffer_memory"][name].as_u64().unwrap()
}

fn fill_file_cache(site: &Site, server: &Server, mib: usize) {
    for number in 0..mib {
        site.write(&format!("webapps/files/public/{number}.bin"), vec![0; 1 << 20]);
        assert_eq!(server.get(&format!("/files/{number}.bin")).status, 200);
    }
}

/// Waits until the crowd has made itself felt, and the server has taken in all that it will.
fn await_steady(server: &Server) {
    // Streams wait for a share of the threads, so a crowd of them may fill only a little.
    let (mut last, little) = ((0, 0), figure(server, "limit_bytes") / 32);
    eventually("the buffers are full", || {
        thread::sleep(Duration::from_millis(100));
        let now = (figure(server, "cuts"), figure(server, "used_bytes"));
        let (cuts, used) = std::mem::replace(&mut last, now);
        (cuts > 0 || used > little) && now.0 == cuts && now.1 <= used
    });
}

fn upload_and_download(server: &Server, results: &Results, is_over: &AtomicBool) {
    let (body, file) = (vec![b'y'; 200_000], vec![b'x'; LARGE_FILE]);
    loop {
        results.record(&ask_once(server, &post("/bench/echo", "", &body)), Expected::body(&body));
        results.record(&ask_once(server, &get("/files/large.bin")), Expected::body(&file));
        if is_over.load(SeqCst) {
            return;
        }
        thread::sleep(Duration::from_millis(50));
    }
}

/// Sends each member its fill, in messages too small to be shared.
fn flood_room(server: &Server, results: &Results) {
    await_members(server);
    let reply = ask_once(server, &get("/probe/say?bytes=4000&times=1000"));
    results.record(&reply, Expected::body("said"));
}

fn await_members(server: &Server) {
    let mut last = String::new();
    eventually("all have joined", || {
        thread::sleep(Duration::from_millis(100));
        let members = server.get("/probe/room/size").text();
        members != "0" && std::mem::replace(&mut last, members) == last
    });
}

/// An error means that the client was cut while it was sending.
fn connect(server: &Server, stall: &Stall) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    // With loopback's own sizes, the kernel would hold a megabyte for each.
    socket.set_tcp_mss(4000).unwrap();
    socket.set_recv_buffer_size(32 << 10).unwrap();
    socket.connect(&server.address("http").into()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    match stall {
        Stall::Reply(path, _) => stream.write_all(&get(path))?,
        Stall::Sending(bytes) => stream.write_all(bytes)?,
        Stall::Http2(frames) => {
            exchange_settings(&mut stream)?;
            stream.write_all(frames)?;
        }
    }
    Ok(stream)
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens this side's windows wide, and waits for the server to open its own.
fn exchange_settings(stream: &mut TcpStream) -> io::Result<()> {
    let wide = (1u32 << 30).to_be_bytes();
    let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &wide[..]].concat());
    let window = frame(WINDOW_UPDATE, 0, 0, &wide);
    stream.write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &window].concat())?;
    let mut header = [0; 9];
    while header[3] != WINDOW_UPDATE {
        stream.read_exact(&mut header)?;
        stream.read_exact(&mut vec![0; header[2].into()])?;
    }
    stream.write_all(&frame(SETTINGS, 1, 0, &[]))
}

/// A header block for `http://a`, given the method's index in HPACK's static table.
fn request(method: u8, path: &str) -> Vec<u8> {
    [&[0x80 | method, 0x86, 0x01, 1, b'a', 0x04, path.len() as u8], path.as_bytes()].concat()
}

fn stream_ids() -> impl Iterator<Item = u32> {
    (0..STREAMS).map(|number| 2 * number + 1)
}

fn unread_streams(path: &str) -> Vec<u8> {
    stream_ids().flat_map(|id| frame(HEADERS, 5, id, &request(2, path))).collect()
}

/// A header block for a POST that declares a body of `length`.
fn upload(length: usize) -> Vec<u8> {
    let length = length.to_string();
    let content_length = [&[0x0f, 0x0d, length.len() as u8], length.as_bytes()].concat();
    [request(3, "/probe/count"), content_length].concat()
}

fn heads_without_bodies() -> Vec<u8> {
    // The header `a`, with 30,000 as an HPACK integer.
    let block = [&upload(10)[..], &[0, 1, b'a', 0x7f, 0xb1, 0xe9, 0x01], &[b'a'; 30_000]].concat();
    let (first, rest) = block.split_at(16 << 10);
    let head = |id| [frame(HEADERS, 0, id, first), frame(CONTINUATION, 4, id, rest)].concat();
    stream_ids().flat_map(head).collect()
}

fn short_bodies() -> Vec<u8> {
    let block = upload(GATHERED);
    let mut frames = Vec::new();
    for id in stream_ids() {
        frames.extend(frame(HEADERS, 4, id, &block));
        for piece in [b'x'; GATHERED - 1].chunks(16 << 10) {
            frames.extend(frame(DATA, 0, id, piece));
        }
    }
    frames
}

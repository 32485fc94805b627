//! `max_in_flight`, and how many requests can wait.

use crate::rig::probe_pid;
use crate::support::matrix::{Cell, Client, Protocol};
use crate::support::{Gate, Site};

pub fn requests_past_max_in_flight_and_the_queue_get_503(cell: Cell) {
    let conf = "app.probe.max_in_flight = 2\nexecutor.default.queue = 1";
    let (fixture, gate) = (cell.start(conf), Gate::default());
    let calls = [(); 3].map(|()| fixture.begin_get(&gate.on("/probe/hold")));
    let taken = [gate.arrival(), gate.arrival()];
    fixture.await_executor("submitted_count", 3);
    let refusal = fixture.get("/probe/hello");
    assert_eq!((refusal.status, refusal.header("retry-after").is_some()), (503, true));
    fixture.await_executor("rejected", 1);
    assert!(gate.arrived().is_none(), "more are in flight than the limit");

    drop(taken);
    drop(gate.arrival());
    assert_eq!(calls.map(|mut call| call.reply().text()), ["released"; 3]);
    assert_eq!(fixture.get("/probe/hello").status, 200);
}

pub fn slow_uploads_and_slow_readers_leave_room(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.max_in_flight = 4"), Gate::default());
    let _streams = [(); 5].map(|()| (fixture.begin_get(&gate.on("/probe/stream")), gate.arrival()));
    let mut uploads = [(); 5].map(|()| fixture.begin("POST", "/probe/count", &[]));
    uploads.iter_mut().for_each(|upload| upload.send(b"some"));
    fixture.await_executor("submitted_count", 10);
    fixture.await_executor("queued", 2);
    assert_eq!(fixture.get("/probe/hello").text(), "hello");
    assert_eq!(fixture.post("/probe/count", &[], b"small").text(), "5");

    uploads.iter_mut().for_each(|upload| upload.send(b""));
    assert_eq!(uploads.map(|mut upload| upload.reply().text()), ["4"; 5]);
}

#[test]
fn ten_thousand_requests_wait_on_under_fifty_threads() {
    const REQUESTS: usize = 10_000;
    let site = Site::new("io_threads = 2\napp.probe.max_in_flight = 10001");
    let server = site.add_async_probe("probe").start();
    let mut calls = Vec::new();
    while calls.len() < REQUESTS {
        let client = Client::new(Protocol::Http2, server.address("http"));
        calls.extend((0..100).map(|_| client.begin("GET", "/probe/latch", &[])));
    }
    server.await_status("/executors/async:probe/submitted_count", REQUESTS);
    server.await_status("/executors/async:probe/queued", 0);
    assert_eq!(probe_pid(&server), server.pid());
    let threads = server.proc_status("Threads");
    assert!(threads < 50, "{threads} threads");

    server.get("/probe/unlatch");
    assert!(calls.iter_mut().all(|call| call.reply().text() == "released"));
}

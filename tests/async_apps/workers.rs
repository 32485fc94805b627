//! The app's runtime: its figures, its panics, and work that blocks.

use crate::rig::{await_threads, probe_pid, times_logged};
use crate::support::matrix::{Cell, Isolation};
use crate::support::{Gate, eventually};

pub fn the_runtime_is_listed_among_the_executors(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.worker_threads = 3"), Gate::default());
    let calls = [(); 5].map(|()| (fixture.begin_get(&gate.on("/probe/hold")), gate.arrival()));
    fixture.await_executor("submitted_count", 5);
    fixture.await_executor("active", 0);
    let figures = fixture.executor();
    assert!(figures["kind"] == "async" && figures["threads"] == 3, "{figures}");
    let metrics = fixture.server.admin("/metrics").text();
    for (name, value) in [("threads", 3), ("queued", 0), ("submitted", 5)] {
        let line = format!("quaycat_executor_{name}{{executor=\"async:probe\"}} {value}");
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }

    assert_eq!(calls.map(|(mut call, future)| (drop(future), call.reply().status).1), [200; 5]);
    fixture.await_executor("completed", 5);
    fixture.server.await_status("/apps/probe/requests/by_status/2xx", 5);
    // One is the container's, which watches the rest.
    await_threads(probe_pid(&fixture.server), 3 + 1);
}

pub fn a_reload_changes_the_runtime_and_its_limits(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.worker_threads = 1"), Gate::default());
    let conf = "app.probe.worker_threads = 4\napp.probe.max_in_flight = 1";
    fixture.reload(conf);
    fixture.await_executor("threads", 4);
    if cell.isolation == Isolation::InProcess {
        fixture.server.await_status("/apps/probe/process", ());
    }
    fixture.server.await_status("/draining", serde_json::json!([]));
    await_threads(probe_pid(&fixture.server), 4 + 1);
    let version = fixture.server.status()["apps"]["probe"]["version"].take();

    // The executor's settings need no new version.
    let _held = (fixture.begin_get(&gate.on("/probe/hold")), gate.arrival());
    fixture.reload(&format!("{conf}\nexecutor.default.queue_timeout = '100ms'"));
    assert_eq!(fixture.get("/probe/hello").status, 503);
    fixture.await_executor("expired", 1);
    assert_eq!(fixture.server.status()["apps"]["probe"]["version"], version);
}

pub fn a_panic_or_an_error_is_logged_once(cell: Cell) {
    let fixture = cell.start("app.probe.worker_threads = 1");
    let faults = [
        ("panic", 500, "GET /probe/panic failed: panicked at src/tasks.rs"),
        ("fail?end=error", 500, "GET /probe/fail failed: the probe was asked to"),
        ("spawn?end=panic", 200, "a task failed: panicked at src/options.rs"),
        ("run-blocking?end=panic", 500, "GET /probe/run-blocking failed: panicked at src/options"),
    ];
    for (earlier, (path, status, line)) in faults.into_iter().enumerate() {
        let reply = fixture.get(&format!("/probe/{path}"));
        assert_eq!(reply.status, status, "{path}");
        assert!(!reply.text().contains("asked"), "the client was told why: {reply:?}");
        fixture.server.await_log(line);
        assert_eq!(times_logged(&fixture, "the probe was asked to"), earlier + 1);
    }
    fixture.await_executor("panicked", 1);
}

pub fn a_blocked_worker_is_reported_and_delays_no_other_app(cell: Cell) {
    let conf = "app.probe.worker_threads = 2\napp.other.builtin = 'async-workload'";
    let (fixture, gate) = (cell.start(conf), Gate::default());
    let block = || (fixture.begin_get(&(gate.on("/probe/block") + "&key=secret")), gate.arrival());
    let first = block();
    for _ in 0..20 {
        assert_eq!(fixture.get("/probe/hello").text(), "hello");
    }
    let second = block();
    let mut waiting = fixture.begin_get("/probe/hello");
    fixture.await_executor("queued", 1);
    assert_eq!(["/bench/hello", "/other/hello"].map(|path| fixture.get(path).status), [200; 2]);

    fixture.server.await_log("a worker of an async app is blocked");
    let log = fixture.server.log();
    assert!(log.contains("GET /probe/block") && !log.contains("secret"));
    let running = || fixture.server.status()["running"].to_string();
    eventually("both are listed", || running().matches("GET /probe/block").count() == 2);
    for (mut call, worker) in [first, second] {
        drop(worker);
        assert_eq!(call.reply().status, 200);
    }
    assert_eq!(waiting.reply().text(), "hello");
    eventually("none is listed", || running() == "[]");
}

pub fn a_spawned_task_that_blocks_is_reported(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.worker_threads = 2"), Gate::default());
    let (_call, worker) = (fixture.begin_get(&gate.on("/probe/spawn-block")), gate.arrival());
    fixture.server.await_log("probe: a task that it spawned");
    assert_eq!(fixture.get("/probe/hello").text(), "hello");
    drop(worker);
    fixture.server.await_status("/running", serde_json::json!([]));
}

pub fn run_blocking_uses_the_configured_executor(cell: Cell) {
    let conf = "executor.own = { max_threads = 1, queue = 1 }
                app.probe.executor = 'own'\napp.probe.worker_threads = 1";
    let (fixture, gate) = (cell.start(conf), Gate::default());
    let name = if cell.isolation == Isolation::Isolated { "own~1probe" } else { "own" };
    let begin = || fixture.begin_get(&gate.on("/probe/run-blocking"));
    let (mut running, work) = (begin(), gate.arrival());
    let queued = begin();
    fixture.server.await_status(&format!("/executors/{name}/queued"), 1);
    assert_eq!(begin().reply().status, 503);
    assert_eq!(fixture.get("/probe/hello").text(), "hello");

    drop(queued);
    fixture.await_executor("submitted_count", 1);
    drop(work);
    let thread = running.reply().text();
    assert!(thread.starts_with("own"), "it ran on {thread}");
    fixture.server.await_status(&format!("/executors/{name}/submitted_count"), 0);
    assert!(gate.arrived().is_none(), "work ran for a client that had left");
}

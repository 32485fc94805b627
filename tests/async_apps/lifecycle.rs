//! Starts, drains and stops.

use std::fs;

use serde_json::json;

use crate::rig::{await_threads, probe_pid};
use crate::support::matrix::{Cell, Isolation};
use crate::support::{Gate, Signal, Site};

pub fn a_drain_ends_event_streams_and_is_cut_at_its_timeout(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let begin = |path| (fixture.begin_get(&gate.on(path)), gate.arrival());
    let (mut events, sender) = begin("/probe/events");
    assert_eq!(events.head().status, 200);
    events.await_text("data: first");
    fixture.redeploy("");
    assert_eq!(events.receive(), b"");
    sender.await_close();
    fixture.server.await_status("/draining", json!([]));

    let [(mut held, handler), (mut stream, body)] = ["/probe/hold", "/probe/stream"].map(begin);
    fixture.reload("deploy.drain_timeout = '200ms'");
    assert_eq!(held.reply().status, 504);
    assert!(stream.try_reply().is_err());
    handler.await_close();
    body.await_close();
    fixture.server.await_status("/draining", json!([]));
    assert_eq!(fixture.get("/probe/version").text(), "none");
}

pub fn a_new_build_rescues_an_app_whose_workers_are_blocked(cell: Cell) {
    let conf = "app.probe.worker_threads = 1\ndeploy.drain_timeout = '100ms'";
    let (fixture, gate) = (cell.start(conf), Gate::default());
    let (mut running, _worker) = (fixture.begin_get(&gate.on("/probe/block")), gate.arrival());
    let mut waiting = fixture.begin_get("/probe/hello");
    fixture.await_executor("queued", 1);
    fixture.server.site.rebuild("probe/lib/probe.so");
    // The server cannot know that a child has not begun a request.
    let refusal = if cell.isolation == Isolation::Isolated { 504 } else { 503 };
    assert_eq!([running.reply().status, waiting.reply().status], [504, refusal]);
    fixture.server.await_status("/draining", json!([]));
    assert_ne!(probe_pid(&fixture.server), fixture.server.pid());
}

pub fn a_task_is_told_of_each_phase_and_is_waited_for(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.stop_timeout = '1h'"), Gate::default());
    assert_eq!(fixture.get(&gate.on("/probe/job")).status, 200);
    let (mut call, handler) = (fixture.begin_get(&gate.on("/probe/hold")), gate.arrival());
    assert!(!fixture.server.log().contains("the job saw"));
    fixture.redeploy("");
    fixture.server.await_log("the job saw draining");
    assert!(!fixture.server.log().contains("the job saw stopping"));

    drop(handler);
    assert_eq!(call.reply().text(), "released");
    let job = gate.arrival();
    // It outlasts the second that a task with no signal is given.
    assert_eq!(fixture.get("/bench/sleep?ms=1500").status, 200);
    drop(job);
    fixture.server.await_log("the job has finished");
    fixture.server.await_status("/draining", json!([]));
}

pub fn a_task_that_does_not_finish_is_ended_at_stop_timeout(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.stop_timeout = '3s'"), Gate::default());
    assert_eq!(fixture.get(&gate.on("/probe/job")).status, 200);
    fixture.redeploy("");
    gate.arrival().await_close();
    fixture.server.await_log("s (stop_timeout), and is ended");
    fixture.server.await_status("/draining", json!([]));
}

pub fn each_start_has_fresh_statics(cell: Cell) {
    let fixture = cell.start("");
    assert_eq!(fixture.get("/probe/static").text(), "alive");
    fixture.redeploy("");
    if cell.isolation == Isolation::InProcess {
        fixture.server.await_status("/apps/probe/process", ());
    }
    fixture.server.await_status("/draining", json!([]));
    assert_eq!(fixture.get("/probe/static").text(), "alive");
}

pub fn undeploying_ends_tasks_and_threads(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    for path in [&gate.on("/probe/spawn"), "/probe/session", "/probe/run-blocking"] {
        assert_eq!(fixture.get(path).status, 200);
    }
    let (task, pid, site) = (gate.arrival(), probe_pid(&fixture.server), &fixture.server.site);
    fs::rename(site.path("webapps/probe"), site.path("away")).unwrap();
    task.await_close();
    await_threads(pid, 0);
    fixture.server.await_status("/executors/async:probe", ());
}

pub fn a_start_that_fails_leaves_no_threads(cell: Cell) {
    for end in ["error", "panic"] {
        let fixture = cell.start(&format!("app.probe.params.start = '{end}'"));
        fixture.server.await_status("/apps/probe/state", "failed");
        fixture.server.await_log("the probe was asked not to start");
        assert_eq!(fixture.get("/probe/hello").status, 503);
        await_threads(fixture.server.pid(), 0);
        fixture.redeploy("");
        let is_in_the_server = probe_pid(&fixture.server) == fixture.server.pid();
        assert_eq!(is_in_the_server, cell.isolation == Isolation::InProcess);
    }
}

pub fn the_server_finishes_requests_and_tasks_before_it_exits(cell: Cell) {
    let (mut fixture, gate) = (cell.start(""), Gate::default());
    assert_eq!(fixture.get(&gate.on("/probe/job")).status, 200);
    let (mut call, handler) = (fixture.begin_get(&gate.on("/probe/hold")), gate.arrival());
    fixture.server.signal(Signal::TERM);
    fixture.server.await_log("the job saw draining");
    drop(handler);
    assert_eq!(call.reply().text(), "released");
    drop(gate.arrival());
    assert!(fixture.server.wait().success());
    fixture.server.await_log("the job has finished");
}

#[test]
fn a_new_build_serves_from_a_child_and_then_moves_into_the_server() {
    let site = Site::new("app.probe.worker_threads = 2");
    let (server, gate) = (site.add_async_probe("probe").start(), Gate::default());
    let cookie = server.get("/probe/session").cookie();
    let count = || server.connect().request("GET /probe/session", &[&cookie]).reply().text();
    assert_eq!(server.get("/probe/run-blocking").status, 200);
    let mut old = server.connect();
    old.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();

    server.site.rebuild("probe/lib/probe.so");
    server.await_status("/apps/probe/process/state", "running");
    assert_ne!(probe_pid(&server), server.pid());
    assert_eq!(count(), "2");
    drop(held);
    assert_eq!(old.reply().text(), "released");
    server.await_status("/apps/probe/process", ());
    server.await_status("/draining", json!([]));
    assert_eq!(probe_pid(&server), server.pid());
    await_threads(server.pid(), 2 + 1);
    assert_eq!(count(), "3");
}

//! Thread dumps, and the warnings that have stacks.

use std::fs;

use rustix::process::{Pid, kill_process};

use crate::rig::{blocking_handler, hold, threads, user};
use crate::support::matrix::{Cell, Handlers};
use crate::support::{Gate, Server, Signal, eventually};

fn child_of(server: &Server) -> Option<Pid> {
    Pid::from_raw(server.status()["apps"]["probe"]["process"]["pid"].as_i64()? as i32)
}

pub fn like_stacks_are_grouped_with_their_requests(cell: Cell) {
    let fixture = cell.start(&format!("app.probe.worker_threads = 4\n{}", user()));
    let (path, function) = blocking_handler(cell);
    let _held = [(); 3].map(|()| hold(&fixture, path));
    let heading = format!("3 threads of {}, waiting\n", cell.executor_name());
    eventually("the three are one group", || {
        let dump = threads(&fixture.server);
        dump.split("\n\n").any(|group| {
            group.starts_with(&heading)
                && group.matches(&format!("probe: GET {path}\n")).count() == 3
                && group.matches(&format!("    at {function}")).count() == 1
        })
    });
    let dump = fixture.server.admin("/manager/text/threaddump").text();
    assert!(dump.starts_with("OK - ") && dump.contains(function), "{dump}");
    assert!(dump.contains("at quaycat::connector::acceptor::"), "no frame of the server's: {dump}");
    assert!(!dump.contains("gate=") && !dump.contains("core::ops::function"), "{dump}");
}

pub fn sigquit_logs_a_dump_and_every_process_goes_on(cell: Cell) {
    let (fixture, (path, function)) = (cell.start(""), blocking_handler(cell));
    let (mut call, held) = hold(&fixture, path);
    // A terminal or systemd may send it to each.
    if let Some(child) = child_of(&fixture.server) {
        kill_process(child, Signal::QUIT).unwrap();
    }
    fixture.server.signal(Signal::QUIT);
    fixture.server.await_log("thread dump: process");
    fixture.server.await_log(&format!("at {function}"));
    drop(held);
    assert_eq!(call.reply().status, 200);
}

pub fn a_stuck_request_is_logged_with_its_stack(cell: Cell) {
    let fixture = cell.start("stuck_request_warning = '500ms'");
    let (path, function) = blocking_handler(cell);
    let _held = hold(&fixture, path);
    // An async app's is also reported as a blocked worker.
    let warnings = if cell.handlers == Handlers::Async { 2 } else { 1 };
    fixture.server.await_log("a request may be stuck");
    eventually("each warning has the stack", || {
        fixture.server.log().matches(&format!("at {function}")).count() >= warnings
    });
}

#[test]
fn the_overload_report_has_the_stacks() {
    let server = Server::with_probe("executor.default = { max_threads = 1, queue = 0 }");
    let (gate, mut client) = (Gate::default(), server.connect());
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let _held = gate.arrival();
    assert_eq!(server.get("/probe/hello").status, 503);
    server.await_log("executor default is exhausted");
    server.await_log("at probe::wait_at");
    assert!(server.log().contains("probe: GET /probe/hold"));
}

#[test]
fn a_frozen_child_is_named_and_the_rest_is_dumped() {
    let server = Server::with_probe("app.probe.isolation = 'process'");
    let child = child_of(&server).unwrap();
    kill_process(child, Signal::STOP).unwrap();
    let dump = threads(&server);
    kill_process(child, Signal::CONT).unwrap();
    assert!(dump.contains("the app probe\n\nno stacks: the process does not answer"), "{dump}");
    assert!(dump.contains("at quaycat::"), "{dump}");
}

#[test]
fn a_loaded_library_is_on_the_disk_until_the_server_stops_or_the_next_starts() {
    let copy_of = |server: &Server| {
        let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
        let line = maps.lines().find(|line| line.contains("probe.so")).unwrap();
        std::path::PathBuf::from(&line[line.find('/').unwrap()..])
    };
    let killed = Server::with_probe(&user());
    let (site, first) = (killed.site.clone(), copy_of(&killed));
    // The new version uses the mapping of the old, whose own folder goes.
    assert!(killed.admin("/manager/text/reload?path=/probe").text().starts_with("OK"));
    killed.await_status("/draining", serde_json::json!([]));
    assert!(first.exists());
    drop(killed);

    let mut stopped = site.start();
    let second = copy_of(&stopped);
    assert!(!first.exists() && second.exists());
    stopped.stop();
    assert!(!second.exists());
}

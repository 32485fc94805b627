//! The container's sessions, as an extractor.

use std::fs;

use crate::rig::probe_pid;
use crate::support::Gate;
use crate::support::matrix::Cell;

const ONE_WORKER: &str = "app.probe.worker_threads = 1";

pub fn concurrent_requests_lose_no_update_on_one_worker(cell: Cell) {
    let fixture = cell.start(ONE_WORKER);
    assert_eq!(fixture.get("/probe/peek").header("set-cookie"), None);
    let first = fixture.get("/probe/session");
    assert!(first.header("set-cookie").unwrap().contains("Path=/probe"), "{first:?}");
    let cookie = first.cookie();
    let calls = [(); 50].map(|()| fixture.begin("GET", "/probe/session", &[&cookie]));
    let mut counts = calls.map(|mut call| call.reply().text().parse::<u32>().unwrap());
    counts.sort();
    assert!(counts.into_iter().eq(2..=51), "{counts:?}");

    assert_eq!(fixture.get_with("/probe/session?logout", &[&cookie]).text(), "52");
    assert_eq!(fixture.get_with("/probe/peek", &[&cookie]).text(), "null");
    fixture.server.await_status("/apps/probe/sessions", 0);
}

pub fn a_held_session_blocks_no_worker_and_is_not_saved_by_a_panic_or_a_cancel(cell: Cell) {
    let (fixture, gate) = (cell.start(ONE_WORKER), Gate::default());
    let cookie = fixture.get("/probe/session").cookie();
    let begin = |path: &str| fixture.begin("GET", path, &[&cookie]);
    assert_eq!(begin("/probe/session?end=panic").reply().status, 500);

    let (holder, future) = (begin(&gate.on("/probe/session")), gate.arrival());
    let (leaving, mut next) = (begin("/probe/session"), begin("/probe/session"));
    fixture.await_executor("submitted_count", 3);
    assert_eq!(begin("/probe/peek").reply().text(), "1");
    assert_eq!(fixture.get("/probe/session").text(), "1");
    drop(leaving);
    fixture.server.await_status("/apps/probe/requests/by_status/abandoned", 1);
    drop(holder);
    future.await_close();
    assert_eq!(next.reply().text(), "2");
    assert_eq!(begin("/probe/session").reply().text(), "3");
}

pub fn waits_for_busy_sessions_take_no_threads_and_end_at_the_limit(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let [other, cookies @ ..] = [(); 4].map(|()| fixture.get("/probe/session").cookie());
    let begin = |path: &str, cookie: &String| fixture.begin("GET", path, &[cookie]);
    let hold = |cookie| (begin(&gate.on("/probe/session"), cookie), gate.arrival());
    let _holders = cookies.each_ref().map(hold);
    let waiters = cookies.iter().cycle().take(270).map(|cookie| begin("/probe/session", cookie));
    let _waiters = Vec::from_iter(waiters);
    fixture.await_executor("submitted_count", 273);
    assert_eq!(begin("/probe/session", &other).reply().text(), "2");
    let threads =
        fs::read_dir(format!("/proc/{}/task", probe_pid(&fixture.server))).unwrap().count();
    assert!(threads < 50, "{threads} threads");

    let fixture = cell.start("sessions.wait = '50ms'");
    let cookie = fixture.get("/probe/session").cookie();
    let _holder = (fixture.begin("GET", &gate.on("/probe/session"), &[&cookie]), gate.arrival());
    assert_eq!(fixture.get_with("/probe/session", &[&cookie]).status, 503);
}

//! `/profile`.

use std::thread;

use crate::rig::{Profile, blocking_handler, hold, threads, user};
use crate::support::matrix::{Cell, Executor, Handlers, Isolation, Protocol};
use crate::support::{Server, eventually};

pub fn waiting_threads_are_counted_and_idle_ones_are_not(cell: Cell) {
    let fixture = cell.start(&format!("app.probe.worker_threads = 4\n{}", user()));
    let (path, function) = blocking_handler(cell);
    let _held = [(); 2].map(|()| hold(&fixture, path));
    let start = format!("{};waiting;", cell.executor_name());
    eventually("just the two are seen", || {
        let profile = Profile::take(&fixture.server);
        profile.threads(&start, &format!(";{function}")) == 2.0 && profile.threads("", "") == 2.0
    });
}

#[test]
fn suspended_requests_are_counted_by_path() {
    let (handlers, protocol, executor) = (Handlers::Async, Protocol::Http1, Executor::Alone);
    for isolation in [Isolation::InProcess, Isolation::Isolated] {
        let fixture = Cell { handlers, isolation, protocol, executor }.start(&user());
        let _held = [(); 3].map(|()| hold(&fixture, "/probe/hold"));
        let expected = [("async:probe;suspended;GET /probe/hold".to_owned(), 3.0)];
        eventually("just the three are seen", || Profile::take(&fixture.server).0 == expected);
        assert!(threads(&fixture.server).contains("3 suspended in async:probe: GET /probe/hold"));
    }
}

#[test]
fn a_profile_is_guarded_as_the_status_is_and_is_bounded_and_is_taken_alone() {
    assert_eq!(Server::start("").admin("/profile?seconds=1").status, 200);
    let guarded = Server::start("admin.require_login = true");
    assert_eq!(guarded.admin("/profile?seconds=1").status, guarded.admin("/status").status);
    assert_ne!(guarded.admin("/status").status, 200);
    let server = Server::start(&user());
    for seconds in ["0", "61", "-1", "soon"] {
        assert_eq!(server.admin(&format!("/profile?seconds={seconds}")).status, 400);
    }
    eventually("one of two is refused", || {
        let status = || server.admin("/profile?seconds=1").status;
        let mut both =
            thread::scope(|it| [it.spawn(status), it.spawn(status)].map(|it| it.join().unwrap()));
        both.sort();
        both == [200, 409]
    });
}

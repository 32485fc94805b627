//! Each object of the async ABI crosses once, under valgrind's memcheck.

use std::process::Command;

use crate::sockets;
use crate::support::matrix::{Client, Protocol};
use crate::support::{Gate, Site, eventually};

#[test]
fn an_async_library_causes_no_memory_error() {
    let (site, gate) = (Site::new("app.probe.worker_threads = 2"), Gate::default());
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--fair-sched=yes"]);
    valgrind.arg(env!("CARGO_BIN_EXE_quaycat")).args(Site::arguments());
    // Reading the symbols for a backtrace would take most of the time.
    valgrind.env("RUST_BACKTRACE", "0").current_dir(site.path(""));
    let mut server = site.add_async_probe("probe").start_command(&mut valgrind);
    // Not by `/status`, for which rustix reads a mapping that valgrind has removed.
    eventually("it has started", || server.get("/probe/hello").status == 200);

    for path in ["whole?bytes=9000", "stream?bytes=90000", "session", "run-blocking"] {
        assert_eq!(server.get(&format!("/probe/{path}")).status, 200, "{path}");
    }
    assert_eq!(server.get("/probe/panic").status, 500);
    let client = Client::new(Protocol::Http1, server.address("http"));
    let mut call = client.begin("POST", "/probe/trailers", &["TE: trailers"]);
    call.send(b"text");
    call.send_trailers(&["x-sum: 1"]);
    assert_eq!(call.reply().text(), "text");
    let (leaving, future) = (client.begin("GET", &gate.on("/probe/hold"), &[]), gate.arrival());
    drop(leaving);
    future.await_close();
    drop(sockets::open(&server));
    // Any error changes the exit status.
    server.stop();
}

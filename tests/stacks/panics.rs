//! The frames of a panic.

use crate::support::matrix::Cell;
use crate::support::{Server, Site};

pub fn the_first_few_have_frames_and_the_rest_are_counted(cell: Cell) {
    let fixture = cell.start("");
    for _ in 0..8 {
        let reply = fixture.get("/probe/panic");
        assert!(reply.status == 500 && !reply.text().contains(".rs"), "{reply:?}");
    }
    fixture.server.await_log("frames left out of 3 panic(s)");
    let log = fixture.server.log();
    assert_eq!(log.matches("the probe was asked to").count(), 8);
    let first_frames = ["   0: probe::", "   0: async_probe::"].map(|it| log.matches(it).count());
    assert_eq!(first_frames.iter().sum::<usize>(), 5);
    assert!(!log.contains("core::panicking") && !log.contains("catch_unwind"));
}

fn start_with(backtrace: Option<&str>) -> Server {
    let site = Site::new("");
    let mut command = site.add_probe("probe").quaycat();
    command.args(Site::arguments()).env_remove("RUST_BACKTRACE");
    site.start_command(command.envs(backtrace.map(|value| ("RUST_BACKTRACE", value))))
}

#[test]
fn frames_need_no_setting_even_on_an_apps_own_thread() {
    let server = start_with(None);
    server.get("/probe/panic");
    server.await_log("   0: probe::app::");
    server.get("/probe/print?bytes=1");
    server.await_log("   0: probe::print::");
    assert_eq!(server.log().matches("a thread of the probe's was asked to").count(), 1);
}

#[test]
fn frames_can_be_turned_off() {
    let server = start_with(Some("0"));
    server.get("/probe/panic");
    server.await_log("the probe was asked to");
    assert!(!server.log().contains("   0: "));
}

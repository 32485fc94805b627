//! Runs the tests that load a library and call it once more, under valgrind's memcheck.
//!
//! `tests/release` does the same for a whole server, with WebSockets and a version 1 library.

use std::process::Command;

use crate::libraries;

const TESTS: [&str; 10] = [
    "behaviour::each_fault_is_one_line_of_the_log",
    "behaviour::forward_and_include",
    "behaviour::hooks_start_in_order_and_stop_in_reverse",
    "behaviour::the_whole_head_reaches_the_app",
    "bodies::an_upload_declared_as_small_needs_no_file",
    "loading::a_body_writer_keeps_its_app_alive_whether_or_not_it_runs",
    "loading::a_client_that_leaves_is_not_a_fault",
    "loading::a_longer_or_a_shorter_table_loads",
    "loading::a_mismatched_table_is_refused_in_plain_words",
    "loading::stop_runs_the_hooks_once_while_the_app_is_still_in_use",
];

#[test]
fn the_loader_and_the_abi_make_no_memory_error() {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99"]).arg(std::env::current_exe().unwrap());
    let output = valgrind.arg("--exact").args(TESTS).output().expect("valgrind is installed");
    libraries::expect_success(&output);
    assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("{} passed", TESTS.len())));
}

//! The server runs an app under valgrind's memcheck.
//!
//! The app has no `public/` here, since valgrind lacks `openat2`. `tests/api` covers those entries.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::app::{CONF, check_all_but_files};
use crate::rig::{current_library, v1_library};
use crate::support::Site;

#[test]
fn a_version_1_library_causes_no_memory_error() {
    check_under_memcheck(v1_library());
}

#[test]
fn a_current_library_causes_no_memory_error() {
    check_under_memcheck(&current_library());
}

/// Any error changes the exit status, which `check_all_but_files` requires to be 0.
fn check_under_memcheck(library: &Path) {
    let site = Site::new(CONF);
    site.write("webapps/shop/lib/libshop.so", fs::read(library).unwrap());
    site.write("webapps/shop/app.toml", "[params]\ngreeting = 'Ahoy'");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--fair-sched=yes"]);
    valgrind.arg(env!("CARGO_BIN_EXE_quaycat")).args(Site::arguments());
    check_all_but_files(site.start_command(valgrind.current_dir(site.path(""))));
}

//! The server runs every part of an app under valgrind's memcheck.

use std::path::Path;
use std::process::Command;

use crate::app::{CONF, check_everything};
use crate::rig::{current_library, shop_site, v1_library};
use crate::support::Site;

#[test]
fn a_version_1_library_causes_no_memory_error() {
    check_under_memcheck(v1_library());
}

#[test]
fn a_current_library_causes_no_memory_error() {
    check_under_memcheck(&current_library());
}

/// Any error changes the exit status, which `check_everything` requires to be 0.
fn check_under_memcheck(library: &Path) {
    let site = shop_site(CONF, library);
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--quiet", "--error-exitcode=99", "--fair-sched=yes"]);
    valgrind.arg(env!("CARGO_BIN_EXE_quaycat")).args(Site::arguments());
    check_everything(site.start_command(valgrind.current_dir(site.path(""))));
}

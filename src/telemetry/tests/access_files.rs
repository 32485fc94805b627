//! Where the access log's lines end up: rotation, reopening, reloads and stuck outputs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::thread;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::rig::{Rig, eventually, finish, get};

#[test]
fn a_quiet_server_writes_without_a_flush() {
    let rig = Rig::logging("%U", "");
    for expected in ["/a\n", "/a\n/a\n"] {
        rig.serve(&get("/a"));
        let written = || fs::read_to_string(rig.path("access.log")).unwrap() == expected;
        eventually("the line is written", written);
    }
}

#[test]
fn rotation_by_size_loses_and_splits_nothing() {
    let rig = Rig::logging("%U", "rotate_size = 1000");
    thread::scope(|scope| {
        for first in [1000, 2000, 3000] {
            let rig = &rig;
            scope.spawn(move || {
                (first..first + 1000).for_each(|n| rig.serve(&get(&format!("/{n}"))))
            });
        }
    });
    let files: Vec<String> = rig.files().iter().map(|name| rig.read(name)).collect();
    assert!(files.iter().all(|text| text.len() <= 1000 && text.ends_with('\n')));
    let mut lines: Vec<&str> = files.iter().flat_map(|text| text.lines()).collect();
    lines.sort();
    assert_eq!(lines, (1000..4000).map(|n| format!("/{n}")).collect::<Vec<_>>());
}

#[test]
fn only_the_newest_rotated_files_are_kept_and_strangers_are_spared() {
    let rig = Rig::logging("%U", "rotate_size = 1\nkeep = 2");
    let strangers = ["access.log.1", "access.log.2020-01-01.1.gz", "other.log.2020-01-01.1"];
    for name in strangers.iter().chain(&["access.log.2020-01-01.1"]) {
        fs::write(rig.path(name), "old").unwrap();
    }
    (1..=13).for_each(|n| rig.serve(&get(&format!("/{n}"))));
    let contents: Vec<String> = rig.files().iter().map(|name| rig.read(name)).collect();
    assert_eq!(contents, ["/13\n", "old", "old", "/11\n", "/12\n", "old"]);
    assert!(strangers.iter().all(|name| rig.path(name).exists()));
}

#[test]
fn a_file_from_an_earlier_day_is_rotated_under_its_own_date() {
    let noon = jiff::civil::date(2020, 3, 4).at(12, 0, 0, 0);
    let noon = jiff::tz::TimeZone::system().to_timestamp(noon).unwrap();
    for (keys, expected) in [
        ("", &[("access.log", "/new\n"), ("access.log.2020-03-04.1", "/old\n")][..]),
        ("rotate_daily = false", &[("access.log", "/old\n/new\n")]),
    ] {
        let rig = Rig::logging("%U", keys);
        rig.serve(&get("/old"));
        rig.telemetry.flush();
        File::open(rig.path("access.log")).unwrap().set_modified(noon.try_into().unwrap()).unwrap();
        rig.serve(&get("/new"));
        assert_eq!(rig.files().len(), expected.len());
        expected.iter().for_each(|(name, text)| assert_eq!(rig.read(name), *text));
    }
}

#[test]
fn a_link_is_never_renamed() {
    let rig = Rig::off();
    std::os::unix::fs::symlink("real", rig.path("link")).unwrap();
    rig.configure("file = 'link'\nformat = '%U'\nrotate_size = 1").unwrap();
    (0..3).for_each(|_| rig.serve(&get("/a")));
    assert_eq!(rig.files(), ["link", "real"]);
    assert_eq!(rig.read("real"), "/a\n/a\n/a\n");
}

#[test]
fn reopening_follows_logrotate() {
    let rig = Rig::logging("%U", "");
    rig.serve(&get("/before"));
    rig.telemetry.flush();
    fs::rename(rig.path("access.log"), rig.path("moved")).unwrap();
    rig.telemetry.reopen();
    rig.serve(&get("/after"));
    assert_eq!([rig.read("moved"), rig.read("access.log")], ["/before\n", "/after\n"]);
}

#[test]
fn a_reload_switches_between_lines_and_a_bad_one_changes_nothing() {
    let rig = Rig::logging("%U", "");
    rig.serve(&get("/1"));
    rig.configure("file = 'access.log/inside'").unwrap_err();
    rig.serve(&get("/2"));
    let under_way = rig.begin(&get("/3"));
    rig.configure("file = 'new/folder.log'\nformat = '%m %U'").unwrap();
    rig.serve(&get("/4"));
    finish(under_way, 200, 0);
    rig.telemetry.install_access_log(rig.telemetry.prepare_access_log(None).unwrap());
    rig.serve(&get("/5"));
    assert_eq!([rig.read("access.log"), rig.read("new/folder.log")], ["/1\n/2\n", "GET /4\n/3\n"]);
}

#[test]
fn reloads_in_quick_succession_send_each_line_to_its_own_file() {
    let rig = Rig::off();
    for name in ["a", "b", "a", "b", "a", "b"] {
        rig.configure(&format!("file = '{name}'\nformat = '%U'")).unwrap();
        rig.serve(&get(&format!("/{name}")));
    }
    rig.telemetry.install_access_log(rig.telemetry.prepare_access_log(None).unwrap());
    assert_eq!([rig.read("a"), rig.read("b")], ["/a\n".repeat(3), "/b\n".repeat(3)]);
}

#[test]
fn a_stuck_output_stalls_nothing_and_every_line_is_written_or_counted() {
    let rig = Rig::off();
    let pipe = rig.path("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let opening = thread::spawn(|| File::open(pipe).unwrap());
    rig.configure("file = 'pipe'\nformat = '%U'").unwrap();
    let reader = opening.join().unwrap();
    let target = format!("/{}", "a".repeat(50_000));
    let head = get(&target);
    (0..800).for_each(|_| rig.serve(&head));
    rig.telemetry.flush();
    let lost = rig.telemetry.lost_lines();
    assert!(lost > 0);

    drop(rig);
    let lines =
        BufReader::new(reader).lines().inspect(|line| assert_eq!(line.as_ref().unwrap(), &target));
    assert_eq!(lines.count() as u64 + lost, 800);
}

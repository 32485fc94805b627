//! Where the access log's lines end up: rotation, reopening, reloads and stuck outputs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::thread;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::fixture::{Fixture, eventually, finish, get};

#[test]
fn a_quiet_server_writes_without_a_flush() {
    let fixture = Fixture::logging("%U", "");
    for expected in ["/a\n", "/a\n/a\n"] {
        fixture.serve(&get("/a"));
        let written = || fs::read_to_string(fixture.path("access.log")).unwrap() == expected;
        eventually("the line is written", written);
    }
}

#[test]
fn rotation_by_size_loses_and_splits_nothing() {
    let fixture = Fixture::logging("%U", "rotate_size = 1000");
    thread::scope(|scope| {
        for first in [1000, 2000, 3000] {
            let fixture = &fixture;
            scope.spawn(move || {
                (first..first + 1000).for_each(|n| fixture.serve(&get(&format!("/{n}"))))
            });
        }
    });
    let files: Vec<String> = fixture.files().iter().map(|name| fixture.read(name)).collect();
    assert!(files.iter().all(|text| text.len() <= 1000 && text.ends_with('\n')));
    let mut lines: Vec<&str> = files.iter().flat_map(|text| text.lines()).collect();
    lines.sort();
    assert_eq!(lines, (1000..4000).map(|n| format!("/{n}")).collect::<Vec<_>>());
}

#[test]
fn only_the_newest_rotated_files_are_kept_and_strangers_are_spared() {
    let fixture = Fixture::logging("%U", "rotate_size = 1\nkeep = 2");
    let strangers = ["access.log.1", "access.log.2020-01-01.1.gz", "other.log.2020-01-01.1"];
    for name in strangers.iter().chain(&["access.log.2020-01-01.1"]) {
        fs::write(fixture.path(name), "old").unwrap();
    }
    (1..=13).for_each(|n| fixture.serve(&get(&format!("/{n}"))));
    let contents: Vec<String> = fixture.files().iter().map(|name| fixture.read(name)).collect();
    assert_eq!(contents, ["/13\n", "old", "old", "/11\n", "/12\n", "old"]);
    assert!(strangers.iter().all(|name| fixture.path(name).exists()));
}

#[test]
fn a_file_from_an_earlier_day_is_rotated_under_its_own_date() {
    let noon = jiff::civil::date(2020, 3, 4).at(12, 0, 0, 0);
    let noon = jiff::tz::TimeZone::system().to_timestamp(noon).unwrap();
    for (keys, expected) in [
        ("", &[("access.log", "/new\n"), ("access.log.2020-03-04.1", "/old\n")][..]),
        ("rotate_daily = false", &[("access.log", "/old\n/new\n")]),
    ] {
        let fixture = Fixture::logging("%U", keys);
        fixture.serve(&get("/old"));
        fixture.telemetry.access_log.writer.flush();
        File::open(fixture.path("access.log"))
            .unwrap()
            .set_modified(noon.try_into().unwrap())
            .unwrap();
        fixture.serve(&get("/new"));
        assert_eq!(fixture.files().len(), expected.len());
        expected.iter().for_each(|(name, text)| assert_eq!(fixture.read(name), *text));
    }
}

#[test]
fn a_link_is_never_renamed() {
    let fixture = Fixture::off();
    std::os::unix::fs::symlink("real", fixture.path("link")).unwrap();
    fixture.configure("file = 'link'\nformat = '%U'\nrotate_size = 1").unwrap();
    (0..3).for_each(|_| fixture.serve(&get("/a")));
    assert_eq!(fixture.files(), ["link", "real"]);
    assert_eq!(fixture.read("real"), "/a\n/a\n/a\n");
}

#[test]
fn reopening_follows_logrotate() {
    let fixture = Fixture::logging("%U", "");
    fixture.serve(&get("/before"));
    fixture.telemetry.access_log.writer.flush();
    fs::rename(fixture.path("access.log"), fixture.path("moved")).unwrap();
    fixture.telemetry.access_log.writer.reopen();
    fixture.serve(&get("/after"));
    assert_eq!([fixture.read("moved"), fixture.read("access.log")], ["/before\n", "/after\n"]);
}

#[test]
fn a_reload_switches_between_lines_and_a_bad_one_changes_nothing() {
    let fixture = Fixture::logging("%U", "");
    fixture.serve(&get("/1"));
    fixture.configure("file = 'access.log/inside'").unwrap_err();
    fixture.serve(&get("/2"));
    let under_way = fixture.begin(&get("/3"));
    fixture.configure("file = 'new/folder.log'\nformat = '%m %U'").unwrap();
    fixture.serve(&get("/4"));
    finish(under_way, 200, 0);
    fixture.telemetry.access_log.install(fixture.telemetry.access_log.prepare(None).unwrap());
    fixture.serve(&get("/5"));
    assert_eq!(
        [fixture.read("access.log"), fixture.read("new/folder.log")],
        ["/1\n/2\n", "GET /4\n/3\n"]
    );
}

#[test]
fn reloads_in_quick_succession_send_each_line_to_its_own_file() {
    let fixture = Fixture::off();
    for name in ["a", "b", "a", "b", "a", "b"] {
        fixture.configure(&format!("file = '{name}'\nformat = '%U'")).unwrap();
        fixture.serve(&get(&format!("/{name}")));
    }
    fixture.telemetry.access_log.install(fixture.telemetry.access_log.prepare(None).unwrap());
    assert_eq!([fixture.read("a"), fixture.read("b")], ["/a\n".repeat(3), "/b\n".repeat(3)]);
}

#[test]
fn a_stuck_output_stalls_nothing_and_every_line_is_written_or_counted() {
    let fixture = Fixture::off();
    let pipe = fixture.path("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let opening = thread::spawn(|| File::open(pipe).unwrap());
    fixture.configure("file = 'pipe'\nformat = '%U'").unwrap();
    let reader = opening.join().unwrap();
    let target = format!("/{}", "a".repeat(50_000));
    let head = get(&target);
    (0..800).for_each(|_| fixture.serve(&head));
    fixture.telemetry.access_log.writer.flush();
    let lost = fixture.telemetry.access_log.writer.lost_lines();
    assert!(lost > 0);

    drop(fixture);
    let lines =
        BufReader::new(reader).lines().inspect(|line| assert_eq!(line.as_ref().unwrap(), &target));
    assert_eq!(lines.count() as u64 + lost, 800);
}

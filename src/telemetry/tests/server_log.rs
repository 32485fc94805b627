//! The server log. A process has only one, so each test runs again in a process of its own.

use std::fs;
use std::process::Command;

use crate::telemetry::{LogConfig, SERVER_LOG, install_log};
use serde_json::{Value, json};

use super::fixture::{Fixture, get};

/// Runs `body` in a new process, and gives what that wrote to standard output and error.
fn in_own_process(body: fn(&Fixture)) -> (String, String) {
    const INSIDE: &str = "QUAYCAT_TEST_ALONE";
    if std::env::var_os(INSIDE).is_some() {
        body(&Fixture::off());
        SERVER_LOG.flush();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env(INSIDE, "1").env("TZ", "EST5").output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && out.contains("running 1 test"), "{out}{error}");
    (out, error)
}

fn install(fixture: &Fixture, keys: &str) {
    install_log(&fixture.settings(keys, LogConfig::read).unwrap()).unwrap();
}

fn without_times(log: &str) -> Vec<&str> {
    let lines = log.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(time, rest)| time.parse::<jiff::Timestamp>().map(|_| rest).unwrap()).collect()
}

#[test]
fn each_event_is_one_plain_line_on_standard_error() {
    let (_, error) = in_own_process(|fixture| {
        install(fixture, "");
        tracing::info!(target: "server", port = 80, app = "a b", path = "/\n", "started");
        log::warn!(target: "shop\n", "a\r\nERROR \x1b[31m\u{2028}é");
        tracing::debug!("hidden");
        log::debug!("hidden");
    });
    let expected = [
        r#"INFO  server: started port=80 app="a b" path=/\n"#,
        r"WARN  shop\n: a\r\nERROR \u{1b}[31m\u{2028}é",
    ];
    assert_eq!(without_times(&error), expected);
}

#[test]
fn level_and_file_change_while_running() {
    in_own_process(|fixture| {
        let speak = |round: u32| {
            tracing::debug!(target: "server", "{round}");
            log::debug!(target: "app", "{round}");
            tracing::error!(target: "server", "{round}");
        };
        install(fixture, "file = 'one'\nlevel = 'error'");
        speak(1);
        install(fixture, "file = 'two'\nlevel = 'DEBUG'");
        install_log(&fixture.settings("file = '.'", LogConfig::read).unwrap()).unwrap_err();
        speak(2);
        SERVER_LOG.flush();
        fs::rename(fixture.path("two"), fixture.path("moved")).unwrap();
        SERVER_LOG.reopen();
        tracing::info!(target: "server", "3");
        install(fixture, "file = 'two'\nlevel = 'off'");
        speak(4);
        SERVER_LOG.flush();
        assert_eq!(without_times(&fixture.read("one")), ["ERROR server: 1"]);
        let second = ["DEBUG server: 2", "DEBUG app: 2", "ERROR server: 2"];
        assert_eq!(without_times(&fixture.read("moved")), second);
        assert_eq!(without_times(&fixture.read("two")), ["INFO  server: 3"]);
    });
}

#[test]
fn json_keeps_fields_apart_and_long_values_are_cut() {
    let (_, error) = in_own_process(|fixture| {
        install(fixture, "format = 'json'");
        tracing::warn!(target: "server", level = "\"x\"", long = "é".repeat(50_000), "a\nb");
    });
    let line: Value = serde_json::from_str(&error).unwrap();
    let expected = json!({
        "time": line["time"].as_str().unwrap(), "level": "WARN", "target": "server",
        "message": "a\nb", "fields": { "level": "\"x\"", "long": "é".repeat(32 << 10) + "..." },
    });
    assert_eq!(line, expected);
}

#[test]
fn a_program_keeps_its_own_subscriber() {
    let (out, error) = in_own_process(|fixture| {
        tracing_subscriber::fmt().init();
        install(fixture, "level = 'off'");
        install(fixture, "level = 'error'");
        tracing::info!("from tracing");
        log::info!("from log");
    });
    assert!(out.contains("from tracing") && out.contains("from log"), "{out}");
    assert_eq!(error, "");
}

#[test]
fn the_access_log_goes_to_standard_output_in_local_time() {
    let (out, _) = in_own_process(|fixture| {
        fixture.configure("").unwrap();
        fixture.serve(&get("/a"));
        fixture.telemetry.access_log.writer.flush();
    });
    assert!(out.ends_with(" -0500] \"GET /a HTTP/1.1\" 200 13\n"), "{out}");
}

#[test]
fn a_full_disk_is_counted_and_reported() {
    let (_, error) = in_own_process(|fixture| {
        install(fixture, "file = '/dev/full'");
        tracing::info!("lost");
        SERVER_LOG.flush();
        assert!(SERVER_LOG.lost_lines() >= 1);
        install(fixture, "");
        SERVER_LOG.flush();

        fixture.configure("file = '/dev/full'").unwrap();
        (0..5).for_each(|_| fixture.serve(&get("/")));
        fixture.telemetry.access_log.writer.flush();
        assert_eq!(fixture.telemetry.access_log.writer.lost_lines(), 5);
    });
    let cause = "is losing lines: No space left on device (os error 28) lost=";
    assert!(error.contains(&format!("the access log {cause}5\n")), "{error}");
    assert!(error.contains(&format!("the server log {cause}")), "{error}");
}

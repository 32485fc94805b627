//! The access log, reopening, and the warning of a stuck request.

use std::fs;

use crate::support::{Gate, Server, eventually};

const ACCESS_LOG: &str = "[access_log]\nfile = 'access.log'\nformat = '%U %s %{X-Note}i'\n";

fn read(server: &Server, file: &str) -> String {
    fs::read_to_string(server.site.path(file)).unwrap_or_default()
}

#[test]
fn every_request_gets_one_line_however_it_ends() {
    let one_thread = "[executor.default]\nmax_threads = 1\nqueue = 1";
    let mut server = Server::with_probe(&format!("{ACCESS_LOG}{one_thread}"));
    server.connect().request("GET /probe/hello", &["X-Note: \"a\"\tb"]).reply();
    server.connect().send("not HTTP\r\n\r\n").reply();
    let (gate, mut running, mut queued) = (Gate::default(), server.connect(), server.connect());
    running.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    queued.request("GET /probe/abandoned", &[]);
    server.await_status("/executors/default/queued", 1);
    server.get("/probe/rejected");
    drop(queued);
    server.await_status("/executors/default/cancelled", 1);
    drop(held);
    running.reply();
    server.stop();

    let log = read(&server, "access.log");
    let mut lines: Vec<&str> = log.lines().collect();
    lines.sort_unstable();
    let expected = [
        "- 400 -",
        "/probe/abandoned 499 -",
        r#"/probe/hello 200 \"a\"\tb"#,
        "/probe/hold 200 -",
        "/probe/rejected 503 -",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn sighup_reopens_the_log_even_when_the_conf_has_a_mistake() {
    let server = Server::start(ACCESS_LOG);
    for (number, conf) in [ACCESS_LOG, "misspelt = 1", ACCESS_LOG].into_iter().enumerate() {
        server.get(&format!("/{number}"));
        let line = format!("/{number} 404 -\n");
        eventually("the line is written", || read(&server, "access.log") == line);
        fs::rename(server.site.path("access.log"), server.site.path("rotated.log")).unwrap();
        assert_eq!(server.reload(conf), conf == ACCESS_LOG);
    }
}

#[test]
fn a_full_disk_costs_only_lines_and_they_are_counted() {
    let server = Server::start("[access_log]\nfile = '/dev/full'");
    (0..3).for_each(|_| assert_eq!(server.get("/bench/hello").status, 200));
    server.await_status("/lost_log_lines/access", 3);
    server.await_log("losing lines");
}

#[test]
fn a_stuck_request_is_named_once_with_its_app_path_and_thread() {
    let server = Server::with_probe("stuck_request_warning = '10ms'");
    let (gate, mut client) = (Gate::default(), server.connect());
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    server.await_log("may be stuck");
    let thread = server.status()["running"][0]["thread"].as_str().unwrap().to_owned();
    eventually("it has been looked at again", || {
        server.status()["running"][0]["age_seconds"].as_f64() > Some(2.5)
    });
    drop(held);
    server.await_log("the stuck request has ended");

    let log = server.log();
    let warnings: Vec<&str> = log.lines().filter(|line| line.contains("may be stuck")).collect();
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains(&thread));
    assert!(warnings[0].contains("probe: GET /probe/hold "));
}

#[test]
fn a_client_that_left_is_told_apart_from_one_that_half_closed() {
    let mut server =
        Server::with_probe("[access_log]\nfile = 'access.log'\nformat = '%{X-Note}i %s %b %X'");
    let gate = Gate::default();
    let [mut kept, mut half_closed] = [(); 2].map(|()| server.connect());
    kept.request("GET /probe/hello", &["X-Note: first"]).reply();
    kept.request(&format!("GET {}", gate.on("/probe/hold")), &["X-Note: left"]);
    half_closed.request(&format!("GET {}", gate.on("/probe/hold")), &["X-Note: half"]);
    let held = [gate.arrival(), gate.arrival()];
    drop(kept);
    half_closed.stream().shutdown(std::net::Shutdown::Write).unwrap();
    // Only a request that takes a while is looked at.
    std::thread::sleep(std::time::Duration::from_millis(20));
    drop(held);
    assert_eq!(half_closed.reply().text(), "released");
    server.stop();
    let log = read(&server, "access.log");
    let mut lines: Vec<&str> = log.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["first 200 5 +", "half 200 8 +", "left 499 - X"]);
}

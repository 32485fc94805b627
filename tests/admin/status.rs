//! `/status`, `/metrics` and health, in good times and bad.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::fixtures::{OPS, ask, command, connect, history, with_shop, with_user};
use crate::support::{Gate, Server, Signal, Site, basic, eventually, run};

#[track_caller]
fn assert_answers(server: &Server) {
    for line in ["GET /status", "GET /metrics", "GET /health/live", "GET /health/ready"] {
        assert_eq!(ask(server, line, &[&OPS]).status, 200, "{line}");
    }
}

#[track_caller]
pub fn assert_metrics(server: &Server, samples: &[&str]) {
    let metrics = server.admin("/metrics").text();
    for sample in samples {
        assert!(metrics.lines().any(|line| line == *sample), "no {sample} in\n{metrics}");
    }
    let file = File::open(server.site.write("metrics", metrics).path("metrics")).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(file));
}

#[test]
fn requests_sessions_and_the_process_are_counted() {
    let server = Server::with_probe("");
    for path in ["/probe/hello", "/probe/session", "/probe/session", "/probe/panic", "/nowhere"] {
        server.get(path);
    }
    server.await_status("/requests/total", 5);
    server.await_status("/apps/probe/sessions", 2);
    server.await_status("/executors/default/completed", 4);
    let status = server.status();
    let by_status = json!({"1xx": 0, "2xx": 3, "3xx": 0, "4xx": 0, "5xx": 1, "abandoned": 0});
    assert_eq!(status["apps"]["probe"]["requests"]["by_status"], by_status);
    let process = |field: &str| status["process"][field].as_u64().unwrap();
    assert_eq!(process("pid"), u64::from(server.pid()));
    assert!(process("resident_bytes").abs_diff(server.proc_status("VmRSS") << 10) < 8 << 20);
    assert!((5..100).contains(&process("descriptors")) && (10..100).contains(&process("threads")));
    assert_metrics(
        &server,
        &[
            r#"quaycat_requests_total{app="probe",status="2xx"} 3"#,
            r#"quaycat_requests_total{app="(none)",status="4xx"} 1"#,
            r#"quaycat_request_duration_seconds_bucket{app="probe",le="60"} 4"#,
            r#"quaycat_request_duration_seconds_bucket{app="probe",le="+Inf"} 4"#,
            r#"quaycat_executor_queue_wait_seconds_count{executor="default"} 4"#,
            r#"quaycat_executor_info{executor="default",kind="tomcat"} 1"#,
            r#"quaycat_sessions{app="probe"} 2"#,
        ],
    );
}

#[test]
fn percentiles_are_within_five_percent_of_what_a_client_sees() {
    let server = Server::start(&with_user(""));
    let started = Instant::now();
    assert_eq!(server.get("/bench/sleep?ms=110").status, 200);
    server.await_status("/apps/bench/requests/total", 1);
    let true_range = 0.110 * 0.95..started.elapsed().as_secs_f64() * 1.05;

    let latency = server.status()["apps"]["bench"]["requests"]["latency"].take();
    let seconds = latency["sum_seconds"].as_f64().unwrap();
    let recorded = || {
        let points = history(&server, "executor=default");
        points.iter().find_map(|point| point["latency_p99"].as_f64())
    };
    eventually("it is in the history", || recorded().is_some());
    for percentile in [latency["p50_seconds"].as_f64().unwrap(), recorded().unwrap()] {
        assert!(true_range.contains(&percentile), "{percentile} is not in {true_range:?}");
        assert!((percentile / seconds - 1.0).abs() < 0.05, "{percentile} for {seconds}");
    }
}

#[test]
fn the_history_has_an_isolated_apps_waits_and_outlasts_a_removed_app() {
    let site = Site::new(&with_user("[app.probe]\nisolation = 'process'"));
    let server = site.add_probe("probe").write("webapps/shop/public/index.html", "").start();
    let has = |query: &str, figure: &str| {
        history(&server, query).iter().any(|point| point[figure].as_f64() > Some(0.0))
    };
    (0..20).for_each(|_| assert_eq!(server.get("/shop/").status, 200));
    server.get("/probe/hello");
    eventually("the wait is known", || has("executor=default/probe", "queue_wait_p99"));
    eventually("its request is", || has("executor=default/probe", "served"));

    let since = format!("since={}", history(&server, "").last().unwrap()["time"]);
    assert!(command(&server, "undeploy?path=/shop").starts_with("OK - "));
    server.get("/bench/hello");
    eventually("a later request counts", || has(&since, "served"));
    assert!(!has("executor=unknown", "threads") && !has("since=1e9", "threads"));
    assert_eq!(ask(&server, "GET /history?since=noon", &[&OPS]).status, 400);
    assert_eq!(ask(&server, "GET /history", &[]).status, 401);
}

#[test]
fn labels_are_escaped_and_clients_add_none() {
    let server = Site::new("").write("webapps/a\"b/public/index.html", "").start();
    server.await_status("/apps/bench/sessions", 0);
    let series = || server.admin("/metrics").text().lines().count();
    let before = series();
    for number in 0..50 {
        server.connect().request(&format!("M{number} /{number}"), &["Host: a.example"]).reply();
        server.get(&format!("/bench/{number}"));
    }
    assert_eq!(series(), before);
    assert_metrics(&server, &[r#"quaycat_app_up{app="a\"b"} 1"#]);
}

#[test]
fn a_saturated_executor_is_shown_with_what_it_is_running() {
    let server = Server::with_probe("[executor.default]\nmax_threads = 2\nqueue = 1");
    let (gate, mut clients) = (Gate::default(), Vec::new());
    let mut send = || {
        clients.push(server.connect());
        clients.last_mut().unwrap().request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    };
    let _held = [(); 2].map(|()| {
        send();
        gate.arrival()
    });
    send();
    server.await_status("/executors/default/submitted_count", 3);
    assert_eq!(server.get("/probe/hello").status, 503);

    assert_answers(&server);
    let running = &server.status()["running"];
    assert_eq!(running.as_array().unwrap().len(), 2);
    assert_eq!(running[0]["request"], "probe: GET /probe/hold");
    assert!(running[0]["thread"].as_str().unwrap().contains("default"));
    assert!(running[0]["age_seconds"].as_f64() > running[1]["age_seconds"].as_f64());
    assert_metrics(
        &server,
        &[
            r#"quaycat_executor_active_threads{executor="default"} 2"#,
            r#"quaycat_executor_queued{executor="default"} 1"#,
            r#"quaycat_executor_submitted{executor="default"} 3"#,
            r#"quaycat_executor_rejected_total{executor="default"} 1"#,
        ],
    );
}

#[test]
fn stalled_uploads_hold_up_only_other_commands() {
    let server = Server::start(&with_user(""));
    command(&server, "list");
    let upload = |number: usize| {
        let mut client = connect(&server);
        let line = format!("PUT /manager/text/deploy?path=/app{number}");
        client.request(&line, &[&OPS, "Content-Length: 9999999"]);
        client.stream().write_all(&[0; 2 << 20]).unwrap();
        client
    };
    let begun = || fs::read_dir(server.site.path("webapps")).unwrap().count();
    let mut uploads = vec![upload(0)];
    eventually("an upload has begun", || begun() == 1);
    let second = command(&server, "deploy?path=/app0&war=/none.zip");
    assert_eq!(second, "FAIL - The application [/app0] is already being serviced\n");

    uploads.extend((1..64).map(upload));
    eventually("all have begun", || begun() == 64);
    assert_eq!(ask(&server, "GET /manager/text/list", &[&OPS]).status, 503);
    assert_answers(&server);
    drop(uploads);
    eventually("nothing is left of them", || begun() == 0);
}

#[test]
fn a_flood_of_wrong_passwords_does_not_hold_up_a_known_user() {
    let server = Server::start(&with_user(""));
    assert_answers(&server);
    let mut guesses: Vec<_> = (0..200).map(|_| connect(&server)).collect();
    for (number, client) in guesses.iter_mut().enumerate() {
        client.request("GET /status", &[&basic(&format!("user{number}"), "guess")]);
    }
    assert_answers(&server);
    let statuses: Vec<u16> = guesses.iter_mut().map(|client| client.reply().status).collect();
    assert!(statuses.iter().all(|status| [401, 429, 503].contains(status)), "{statuses:?}");
    assert!(statuses.contains(&503), "every guess was given a thread to wait on");
}

#[test]
fn a_session_store_that_hangs_costs_only_the_count() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let store = silent.local_addr().unwrap();
    let server = Server::start(&with_user(&format!(
        "[sessions]\nstore='redis://{store}'\nstore_timeout='5m'"
    )));
    assert_answers(&server);
    assert_eq!(server.status()["apps"]["bench"]["sessions"], Value::Null);
    assert_metrics(&server, &[r#"quaycat_app_up{app="bench"} 1"#]);
}

#[test]
fn readiness_fails_for_a_named_app_that_is_down_and_once_stopping() {
    let server = with_shop(&format!("shutdown_delay = '5m'\n{}", with_user("")));
    let ready = |query: &str| server.admin(&format!("/health/ready{query}")).status;
    assert_eq!((ready("?app=bench&app=shop"), ready("?app=missing")), (200, 503));
    command(&server, "stop?path=/shop");
    assert_eq!((ready("?app=bench&app=shop"), ready("")), (503, 200));

    server.signal(Signal::TERM);
    eventually("readiness fails", || ready("") == 503);
    assert_eq!(server.admin("/health/live").status, 200);
    assert_eq!(server.get("/bench/hello").status, 200);
    assert_metrics(&server, &["quaycat_ready 0"]);
}

#[test]
fn an_undeployed_version_is_shown_until_its_last_request_ends() {
    let server = Server::with_probe(&with_user(""));
    assert_metrics(&server, &[r#"quaycat_app_draining_versions{app="probe"} 0"#]);
    let (gate, mut client) = (Gate::default(), server.connect());
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    assert!(command(&server, "undeploy?path=/probe").starts_with("OK - "));

    let status = server.status();
    let [version] = &status["draining"].as_array().unwrap()[..] else { panic!("{status}") };
    assert_eq!((&version["app"], &version["version"]), (&json!("probe"), &json!(1)));
    assert_metrics(&server, &[r#"quaycat_app_draining_versions{app="probe"} 1"#]);

    drop(held);
    assert_eq!(client.reply().text(), "released");
    eventually("it has stopped", || server.status()["draining"] == json!([]));
    assert!(!server.admin("/metrics").text().contains("quaycat_app_draining_versions{"));
}

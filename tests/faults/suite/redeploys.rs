//! Different builds of an app, redeployed under load: one with a SQLite of its own, and an async one.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::requests::{WORKLOAD, ask, cookie, get, get_with, post};
use super::results::{Expected, Results};
use super::runner::{FaultRunner, Ordinary, at_once};
use super::{Row, SuiteRun, Usage};
use crate::support::{Server, build_app};

/// Every acknowledged row is there afterwards, in a sound database, and no request fails.
pub fn redeploys(suite_run: &SuiteRun) {
    for (journal, connections) in
        [("wal", "shared"), ("delete", "shared"), ("wal", "thread"), ("wal", "static")]
    {
        redeploy_under_writers(suite_run, journal, connections);
    }
}

fn redeploy_under_writers(suite_run: &SuiteRun, journal: &str, connections: &str) {
    let (count, writers) = suite_run.pick((3, 4), (20, 8));
    let library = fs::read(build_app("tests/apps/ledger", "ledger")).unwrap();
    let site = suite_run.site(WORKLOAD);
    // Beside other tests, a slow disk would keep the database locked for longer than SQLite waits.
    let sync = suite_run.is_full;
    let manifest =
        format!("[params]\njournal = '{journal}'\nconnections = '{connections}'\nsync = {sync}");
    site.write("webapps/ledger/app.toml", manifest).write("webapps/ledger/lib/ledger.so", &library);
    let server = suite_run.start(&site);
    let (results, before) = (Results::default(), Usage::of(&server));
    let (is_done, next_id, longest) = (AtomicBool::new(false), AtomicU64::new(1), Mutex::default());
    let write = |_| {
        let mut client = server.connect();
        while !is_done.load(SeqCst) {
            let (id, started) = (next_id.fetch_add(1, SeqCst), Instant::now());
            let outcome = ask(&mut client, &get(&format!("/ledger/add?id={id}")));
            results.record(&outcome, Expected::body("added"));
            let mut longest = longest.lock().unwrap();
            *longest = started.elapsed().max(*longest);
            drop(longest);
            // SQLite's own wait for a lock is not fair, so writers that never pause starve others.
            thread::sleep(Duration::from_millis(10));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| at_once(writers, write));
        let redeploying = scope
            .spawn(|| {
                for build in 1..=count {
                    // Two builds take turns, so that each comes back after the other has had the database.
                    site.write("next.so", [&library[..], &vec![0; build % 2]].concat());
                    fs::rename(site.path("next.so"), site.path("webapps/ledger/lib/ledger.so"))
                        .unwrap();
                    server.await_status("/apps/ledger/version", build + 1);
                    if build % 3 != 2 {
                        server.await_status("/apps/ledger/process", ());
                    }
                }
            })
            .join();
        is_done.store(true, SeqCst);
        redeploying.unwrap();
    });
    server.await_status("/apps/ledger/process", ());
    server.await_status("/draining", serde_json::json!([]));
    let (rows, check) = (server.get("/ledger/count").text(), server.get("/ledger/check").text());
    let acknowledged = results.right();
    results
        .require(rows == acknowledged.to_string(), format_args!("{rows} of {acknowledged} rows"));
    results.require(check == "ok", format_args!("integrity_check says {check}"));
    let longest: Duration = longest.into_inner().unwrap();
    results.require(!suite_run.is_full || longest < Duration::from_secs(1), "a request took 1 s");
    let what = format!(
        "{count} redeploys under {writers} writers, journal {journal}, {connections} connections; \
         the longest request took {longest:.0?}"
    );
    suite_run.report(Row { usage: [before, Usage::of(&server)], ..results.into_row(what) });
}

/// No request fails, no session loses a count, and no build leaves a thread or a descriptor behind.
pub fn async_redeploys(suite_run: &SuiteRun) {
    /// A library is never unloaded, and its statics stay.
    const KIB_PER_BUILD: u64 = 1 << 10;
    let (count, clients) = suite_run.pick((5, 4), (50, 16));
    let server = &suite_run.start(suite_run.site(WORKLOAD).add_async_probe("probe"));
    let runner = FaultRunner::new(suite_run, server, Ordinary::Handler);
    FaultRunner { held_kib: count * KIB_PER_BUILD, ..runner }.run(|results| {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| at_once(clients, |_| use_async_probe(server, results, &is_done)));
            let redeploy = || {
                for build in 1..=count {
                    server.site.rebuild("probe/lib/probe.so");
                    server.await_status("/apps/probe/version", build + 1);
                    server.await_status("/apps/probe/process", ());
                }
            };
            let redeployed = scope.spawn(redeploy).join();
            is_done.store(true, SeqCst);
            redeployed.unwrap();
        });
        server.await_status("/draining", serde_json::json!([]));
        format!("{count} different builds of an axum app under {clients} clients")
    });
}

fn use_async_probe(server: &Server, results: &Results, is_done: &AtomicBool) {
    let (mut client, body) = (server.connect(), vec![b'x'; 100_000]);
    let count = get_with("/probe/session", &cookie(&client.get("/probe/session")));
    for visits in (2..).take_while(|_: &u64| !is_done.load(SeqCst)) {
        results.record(&ask(&mut client, &count), Expected::body(&visits.to_string()));
        for request in [get("/probe/stream?bytes=100000"), post("/probe/buffer", "", &body)] {
            results.record(&ask(&mut client, &request), Expected::body(&body));
        }
        thread::sleep(Duration::from_millis(10));
    }
}

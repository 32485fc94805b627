//! The system runs out of descriptors, threads or disk.

use std::fs;

use rustix::process::Resource;

use super::SuiteRun;
use super::requests::{
    HELLO, WORKLOAD, ask, ask_once, cookie, deploy_probe, get, get_with, open_connections,
};
use super::requests::{SPILLED, latch, spilled_parts, upload};
use super::results::Expected;
use super::runner::{FaultRunner, Ordinary, at_once};
use super::usage::limit;
use crate::support::{Server, Signal, Site, Tmpfs, eventually};

/// More clients than descriptors, some of whose requests need a descriptor of their own.
pub fn descriptors(suite_run: &SuiteRun) {
    let (most, clients, rounds) = suite_run.pick((64, 80, 2), (256, 600, 10));
    let site = suite_run.site(WORKLOAD);
    for number in 0..clients {
        site.write(&format!("webapps/files/public/{number}.txt"), number.to_string());
    }
    let server = suite_run.start(&site);
    let visit = |number: usize, results: &super::results::Results, refusals: &[u16]| {
        for (request, body) in [
            (get("/bench/sleep?ms=20"), HELLO.into()),
            (get(&format!("/files/{number}.txt")), number.to_string()),
            (upload("/bench/upload", 1, "a", SPILLED), SPILLED.to_string()),
            (get("/bench/session"), "1".into()),
        ] {
            results
                .record(&ask_once(&server, &request), Expected::body(&body).or_refusal(refusals));
        }
    };
    FaultRunner::new(suite_run, &server, Ordinary::Delayed).run(|results| {
        limit(&server, Resource::Nofile, Some(most));
        let idle = open_connections(&server, most as usize, &get("/bench/hello"));
        server.await_log("Too many open files");
        at_once(clients, |number| (0..rounds).for_each(|_| visit(number, results, &[500, 503])));
        drop(idle);
        server.await_status("/connectors/http/connections", 0);
        (0..clients).for_each(|number| visit(number, results, &[]));
        format!("{most} descriptors for as many idle clients and {clients} busy ones")
    });
}

/// The system starts only a few more threads. A limit on address space does that even for root.
pub fn threads(suite_run: &SuiteRun) {
    const STACK: u64 = 8 << 20;
    let site = suite_run.site("executor.default.min_threads = 2");
    let server = suite_run.start(site.add_probe("probe"));
    FaultRunner::new(suite_run, &server, Ordinary::File).run(|results| {
        let count = suite_run.pick(12, 200);
        let serve_all = |pointer: &str, least: usize| {
            let (latch, clients) =
                (latch(&site), open_connections(&server, count, &get("/probe/latch")));
            eventually(pointer, || {
                server.status().pointer(pointer).unwrap().as_u64() >= Some(least as u64)
            });
            drop(latch);
            for mut client in clients {
                results.record(&client.try_reply(), Expected::body("released"));
            }
        };
        let room = 3 * STACK + STACK * 3 / 4;
        limit(&server, Resource::As, Some((server.proc_status("VmSize") << 10) + room));
        serve_all("/executors/default/failed_spawns", suite_run.pick(1, 8));
        limit(&server, Resource::As, None);
        serve_all("/executors/default/active", count);
        format!(
            "{count} blocking requests with room for 3 more threads, then with the limit lifted"
        )
    });
}

/// The disk is full under the access log, uploads, sessions and a redeploy. Then there is room.
/// The quick form needs no privileges: a limit on file size stands in for the disk.
pub fn full_disk(suite_run: &SuiteRun) {
    let site = suite_run.site(&format!(
        "{WORKLOAD}access_log = {{ file = 'work/access.log', format = '<%U %s>' }}"
    ));
    let run = |set_full: &dyn Fn(&Server, bool)| {
        serve_on_full_disk(suite_run, &site, set_full);
        stop_on_full_disk(suite_run, &site, set_full);
    };
    if suite_run.is_full {
        let on_tmpfs = |disk: &Tmpfs| {
            run(&|_, is_full| if is_full { disk.fill() } else { disk.free() });
        };
        Tmpfs::with(&site.path("work"), 128, on_tmpfs).expect("mounting a tmpfs needs root");
    } else {
        fs::create_dir(site.path("work")).unwrap();
        run(&|server, is_full| limit(server, Resource::Fsize, is_full.then_some(1001)));
    }
}

fn serve_on_full_disk(suite_run: &SuiteRun, site: &Site, set_full: &dyn Fn(&Server, bool)) {
    deploy_probe(site, 1);
    let mut server = suite_run.start(site);
    let (clients, rounds) = suite_run.pick((2, 20), (16, 200));
    let visitors: Vec<String> =
        (0..clients).map(|_| cookie(&server.get("/bench/session"))).collect();
    let visit = |number: usize| get_with("/bench/session", &visitors[number]);
    let (large, size) = (upload("/bench/upload", 1, "a", SPILLED), SPILLED.to_string());
    let logged = || fs::read_to_string(site.path("work/access.log")).unwrap();

    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        set_full(&server, true);
        deploy_probe(site, 2);
        at_once(clients, |number| {
            let mut client = server.connect();
            for count in 2..2 + rounds {
                results
                    .record(&ask(&mut client, &visit(number)), Expected::body(&count.to_string()));
                results.record(&ask_once(&server, &large), Expected::refusal(&[500]));
            }
        });
        server.await_log("the access log is losing lines");
        eventually("the redeploy fails", || server.status()["apps"]["probe"]["error"].is_string());
        results.record(&ask_once(&server, &get("/probe/version")), Expected::body("1"));
        results.require(spilled_parts(site) == 0, "temporary files were left");

        set_full(&server, false);
        results.record(&ask_once(&server, &large), Expected::body(&size));
        eventually("the log goes on", || logged().contains("</bench/upload 200>"));
        let is_joined = |line: &str| line.matches('<').count() > 1;
        results.require(!logged().lines().any(is_joined), "a log line was joined to a torn one");
        server.reload(&fs::read_to_string(site.path("server.toml")).unwrap());
        eventually("the redeploy is made up for", || server.get("/probe/version").text() == "2");
        format!(
            "The disk is full during {} session changes and uploads, and a redeploy",
            clients * rounds
        )
    });
    server.stop();
    let server = suite_run.start(site);
    for number in 0..clients {
        assert_eq!(ask_once(&server, &visit(number)).unwrap().text(), (2 + rounds).to_string());
    }
}

/// A change that the disk will not take is shown and fails the stop. A logout is kept all the same.
fn stop_on_full_disk(suite_run: &SuiteRun, site: &Site, set_full: &dyn Fn(&Server, bool)) {
    let mut server = suite_run.start(site);
    let [stayer, leaver] = ["/bench/session", "/probe/session"].map(|it| cookie(&server.get(it)));
    let count = |server: &Server, path: &str, visitor: &str| {
        ask_once(server, &get_with(path, visitor)).unwrap().text()
    };
    server.stop();

    let mut server = suite_run.start(site);
    set_full(&server, true);
    // More than the file has room for inside it.
    (0..40).for_each(|_| assert_eq!(server.get("/probe/keep?bytes=250000").text(), "kept"));
    assert_eq!(count(&server, "/probe/session?logout", &leaver), "2");
    assert!(server.status()["unsaved_sessions"].as_u64() > Some(0));
    assert!(!server.admin("/metrics").text().contains("\nquaycat_unsaved_sessions 0"));
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
    server.await_log("sessions were not saved");

    // A tmpfs is still full at this start, so only the built-in app is sure to run.
    let server = suite_run.start(site);
    assert_eq!(count(&server, "/bench/session", &stayer), "2");
    set_full(&server, false);
    drop(server);
    assert_eq!(count(&suite_run.start(site), "/probe/session", &leaver), "1");
}

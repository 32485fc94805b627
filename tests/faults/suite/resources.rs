//! The system runs out of descriptors, threads or disk.

use std::fs;

use rustix::process::Resource;

use super::Trial;
use super::requests::{HELLO, WORKLOAD, ask, ask_once, cookie, crowd, deploy_probe, get, get_with};
use super::requests::{SPILLED, latch, spilled_parts, upload};
use super::stage::{Ordinary, Stage, at_once};
use super::tally::Expected;
use super::usage::limit;
use crate::support::eventually;

/// More clients than descriptors, some of whose requests need a descriptor of their own.
pub fn descriptors(trial: &Trial) {
    let (most, clients, rounds) = trial.pick((64, 80, 2), (256, 600, 10));
    let site = trial.site(WORKLOAD);
    for number in 0..clients {
        site.write(&format!("webapps/files/public/{number}.txt"), number.to_string());
    }
    let server = trial.start(&site);
    let visit = |number: usize, tally: &super::tally::Tally, refusals: &[u16]| {
        for (request, body) in [
            (get("/bench/sleep?ms=20"), HELLO.into()),
            (get(&format!("/files/{number}.txt")), number.to_string()),
            (upload("/bench/upload", 1, "a", SPILLED), SPILLED.to_string()),
            (get("/bench/session"), "1".into()),
        ] {
            tally.judge(&ask_once(&server, &request), Expected::body(&body).or_refusal(refusals));
        }
    };
    Stage::new(trial, &server, Ordinary::Delayed).run(|tally| {
        limit(&server, Resource::Nofile, Some(most));
        let idle = crowd(&server, most as usize, &get("/bench/hello"));
        server.await_log("Too many open files");
        at_once(clients, |number| (0..rounds).for_each(|_| visit(number, tally, &[500, 503])));
        drop(idle);
        server.await_status("/connectors/http/connections", 0);
        (0..clients).for_each(|number| visit(number, tally, &[]));
        format!("{most} descriptors for as many idle clients and {clients} busy ones")
    });
}

/// The system starts only a few more threads. A limit on address space does that even for root.
pub fn threads(trial: &Trial) {
    const STACK: u64 = 8 << 20;
    let site = trial.site("executor.default.min_threads = 2");
    let server = trial.start(site.add_probe("probe"));
    Stage::new(trial, &server, Ordinary::File).run(|tally| {
        let count = trial.pick(12, 200);
        let serve_all = |pointer: &str, least: usize| {
            let (latch, clients) = (latch(&site), crowd(&server, count, &get("/probe/latch")));
            eventually(pointer, || {
                server.status().pointer(pointer).unwrap().as_u64() >= Some(least as u64)
            });
            drop(latch);
            for mut client in clients {
                tally.judge(&client.try_reply(), Expected::body("released"));
            }
        };
        let room = 3 * STACK + STACK * 3 / 4;
        limit(&server, Resource::As, Some((server.proc_status("VmSize") << 10) + room));
        serve_all("/executors/default/failed_spawns", trial.pick(1, 8));
        limit(&server, Resource::As, None);
        serve_all("/executors/default/active", count);
        format!(
            "{count} blocking requests with room for 3 more threads, then with the limit lifted"
        )
    });
}

/// No file can grow, under the access log, uploads, sessions and a redeploy. Then there is room.
pub fn full_disk(trial: &Trial) {
    let log = "access_log = { file = 'access.log', format = '<%U %s>' }";
    let site = trial.site(&format!("{WORKLOAD}{log}"));
    deploy_probe(&site, 1);
    let mut server = trial.start(&site);
    let (clients, rounds) = trial.pick((2, 20), (16, 200));
    let visitors: Vec<String> =
        (0..clients).map(|_| cookie(&server.get("/bench/session"))).collect();
    let visit = |number: usize| get_with("/bench/session", &visitors[number]);
    let (large, size) = (upload("/bench/upload", 1, "a", SPILLED), SPILLED.to_string());
    let logged = || fs::read_to_string(site.path("access.log")).unwrap();

    Stage::new(trial, &server, Ordinary::Handler).run(|tally| {
        limit(&server, Resource::Fsize, Some(1001));
        deploy_probe(&site, 2);
        at_once(clients, |number| {
            let mut client = server.connect();
            for count in 2..2 + rounds {
                tally.judge(&ask(&mut client, &visit(number)), Expected::body(&count.to_string()));
                tally.judge(&ask_once(&server, &large), Expected::refusal(&[500]));
            }
        });
        server.await_log("the access log is losing lines");
        eventually("the redeploy fails", || server.status()["apps"]["probe"]["error"].is_string());
        tally.judge(&ask_once(&server, &get("/probe/version")), Expected::body("1"));
        tally.require(spilled_parts(&site) == 0, "temporary files were left");

        limit(&server, Resource::Fsize, None);
        tally.judge(&ask_once(&server, &large), Expected::body(&size));
        eventually("the log goes on", || logged().contains("</bench/upload 200>"));
        let is_joined = |line: &str| line.matches('<').count() > 1;
        tally.require(!logged().lines().any(is_joined), "a log line was joined to a torn one");
        server.reload(&fs::read_to_string(site.path("server.toml")).unwrap());
        eventually("the redeploy is made up for", || server.get("/probe/version").text() == "2");
        format!(
            "No file can grow during {} session changes and uploads, and a redeploy",
            clients * rounds
        )
    });
    server.stop();
    let server = trial.start(&site);
    for number in 0..clients {
        assert_eq!(ask_once(&server, &visit(number)).unwrap().text(), (2 + rounds).to_string());
    }
}

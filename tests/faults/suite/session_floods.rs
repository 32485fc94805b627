//! Clients make more sessions, larger sessions, or more requests on one, than there is room for.

use rustix::process::Resource;

use super::SuiteRun;
use super::requests::{WORKLOAD, ask, ask_once, cookie, get, get_with, open_connections};
use super::results::{Expected, Results};
use super::runner::{FaultRunner, Ordinary, at_once};
use super::usage::limit;
use crate::support::Server;

const CLIENTS: usize = 8;
const DATA_CAP_MIB: u64 = 1024;
const PEAK_MIB: u64 = 512;
const COUNT: &str = "/probe/session";

/// Those who cause a flood give way. An established user goes on, and a newcomer can log in and out.
pub fn session_floods(suite_run: &SuiteRun) {
    let (keys, memory_mib, small, large, burst) = suite_run.pick(
        ("sessions = { max = 200, max_memory = '4MiB' }", 4, 600, 40, 40),
        ("", 256, 300_000, 4000, 400),
    );
    let site = suite_run.site(&format!("{WORKLOAD}{keys}"));
    let mut server = suite_run.start(site.add_probe("probe"));
    limit(&server, Resource::Data, Some(DATA_CAP_MIB << 20));
    let established = get_with(COUNT, &cookie(&server.get(COUNT)));
    let mut visits = 1;
    let mut check_users = |server: &Server, results: &Results| {
        visits += 1;
        results.record(&ask_once(server, &established), Expected::body(&visits.to_string()));
        let newcomer = get_with("/probe/session?logout", &cookie(&server.get(COUNT)));
        results.record(&ask_once(server, &newcomer), Expected::body("2"));
    };
    let keep = get("/probe/keep?bytes=256000");
    let held_kib = (memory_mib * 3 / 2) << 10;

    FaultRunner { held_kib, ..FaultRunner::new(suite_run, &server, Ordinary::Handler) }.run(|results| {
        check_users(&server, results);
        for (count, request, body) in [(small, &get(COUNT), "1"), (large, &keep, "kept")] {
            at_once(CLIENTS, |_| {
                let mut client = server.connect();
                for _ in 0..count / CLIENTS {
                    results.record(&ask(&mut client, request), Expected::body(body));
                }
            });
            check_users(&server, results);
        }
        // These bring their cookies back, so none makes way, and the later ones are refused.
        at_once(CLIENTS, |_| {
            let mut client = server.connect();
            for _ in 0..large / CLIENTS {
                let reply = ask(&mut client, &keep);
                if results.record(&reply, Expected::body("kept").or_refusal(&[503])) {
                    let again = get_with(COUNT, &cookie(&reply.unwrap()));
                    results.record(&ask(&mut client, &again), Expected::body("1"));
                }
            }
        });
        results.require(results.refused() > 0, "`sessions.max_memory` refused nothing");
        check_users(&server, results);

        let shared = get_with("/probe/session?sleep=10", &cookie(&server.get(COUNT)));
        for mut client in open_connections(&server, burst, &shared) {
            let is_served = client.try_reply().is_ok_and(|reply| reply.status == 200);
            results.require(is_served, "a request of the burst failed");
        }
        let peak = server.proc_status("VmHWM") >> 10;
        results.require(peak < PEAK_MIB, "it took too much memory");
        format!(
            "{small} small and {large} large sessions never used again, {large} large that are, \
             and {burst} requests on one; peak {peak} MiB"
        )
    });
    server.stop();

    let server = suite_run.start(&site);
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        check_users(&server, results);
        let peak = server.proc_status("VmHWM") >> 10;
        results.require(peak < PEAK_MIB, "it took too much memory");
        format!("A restart with those sessions; peak {peak} MiB")
    });
}

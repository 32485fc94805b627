//! More work than an executor can hold, and handlers that panic or hang.

use std::time::Duration;

use quaycat::executor::Kinds;

use super::SuiteRun;
use super::requests::{WORKLOAD, ask, ask_once, get, latch, open_connections};
use super::results::Expected;
use super::runner::{FaultRunner, Ordinary, at_once};
use crate::support::eventually;

/// Ten times the executor's capacity, for each kind: exactly its capacity is served.
pub fn overload(suite_run: &SuiteRun) {
    let kinds = Kinds::default();
    for kind in kinds.names() {
        let has_queue = !matches!(kind, "fixed" | "cached" | "limited");
        let queue = if has_queue { suite_run.pick(8, 1024) } else { 0 };
        let capacity = suite_run.pick(12, 200) + queue;
        let site = suite_run
            .site(&format!("executor.default.kind = '{kind}'\nexecutor.default.queue = {queue}"));
        let server = suite_run.start(site.add_probe("probe"));
        FaultRunner::new(suite_run, &server, Ordinary::File).run(|results| {
            let (latch, count) = (latch(&site), 10 * capacity);
            let clients = open_connections(&server, count, &get("/probe/latch"));
            server.await_status("/executors/default/rejected", count - capacity);
            // Ordinary requests are timed against the full executor, as well as the rush.
            std::thread::sleep(suite_run.pick(Duration::ZERO, Duration::from_secs(2)));
            drop(latch);
            for mut client in clients {
                results.record(&client.try_reply(), Expected::body("released").or_refusal(&[503]));
            }
            results.require(results.right() == capacity as u64, "not its capacity was served");
            format!("{kind}: {count} blocking requests at once, with room for {capacity}")
        });
    }
}

/// Handlers panic before their reply, and in the middle of it.
pub fn panics(suite_run: &SuiteRun) {
    let site = suite_run.site(WORKLOAD);
    let server = suite_run.start(site.add_probe("probe"));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (clients, rounds) = suite_run.pick((4, 10), (20, 250));
        at_once(clients, |_| {
            let mut client = server.connect();
            for _ in 0..rounds {
                results.record(&ask(&mut client, &get("/probe/panic")), Expected::refusal(&[500]));
                results.record(&ask(&mut client, &get("/probe/hello")), Expected::body("hello"));
                let midway = ask_once(&server, &get("/probe/stream?bytes=100000&flush&end=panic"));
                results.record(&midway, Expected::default().or_cut());
            }
        });
        format!("{} panics before the reply, and as many in the middle of it", clients * rounds)
    });
}

/// One app's handlers hang, in greater number than there are threads, and half their clients leave.
pub fn hangs(suite_run: &SuiteRun) {
    let site = suite_run
        .site(&format!("{WORKLOAD}stuck_request_warning = '{}'", suite_run.pick("1ms", "3s")));
    let server = suite_run.start(site.add_probe("probe"));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (latch, count) = (latch(&site), suite_run.pick(40, 1000));
        let clients = open_connections(&server, count, &get("/probe/latch"));
        eventually("all hang or wait", || {
            server.status()["apps"]["probe"]["requests"]["in_flight"] == count
        });
        server.await_log("probe: GET /probe/latch");
        let staying: Vec<_> = clients.into_iter().step_by(2).collect();
        drop(latch);
        for mut client in staying {
            results.record(&client.try_reply(), Expected::body("released"));
        }
        format!("{count} requests hang in one app until the log names them; half the clients leave")
    });
}

//! More work than an executor can hold, and handlers that panic or hang.

use std::time::Duration;

use quaycat::executor::Kinds;

use super::Trial;
use super::requests::{WORKLOAD, ask, ask_once, crowd, get, latch};
use super::stage::{Ordinary, Stage, at_once};
use super::tally::Expected;
use crate::support::eventually;

/// Ten times the executor's capacity, for each kind: exactly its capacity is served.
pub fn overload(trial: &Trial) {
    let kinds = Kinds::default();
    for kind in kinds.names() {
        let has_queue = !matches!(kind, "fixed" | "cached" | "limited");
        let queue = if has_queue { trial.pick(8, 1024) } else { 0 };
        let capacity = trial.pick(12, 200) + queue;
        let site = trial
            .site(&format!("executor.default.kind = '{kind}'\nexecutor.default.queue = {queue}"));
        let server = trial.start(site.add_probe("probe"));
        Stage::new(trial, &server, Ordinary::File).run(|tally| {
            let (latch, count) = (latch(&site), 10 * capacity);
            let clients = crowd(&server, count, &get("/probe/latch"));
            server.await_status("/executors/default/rejected", count - capacity);
            // Ordinary requests are timed against the full executor, as well as the rush.
            std::thread::sleep(trial.pick(Duration::ZERO, Duration::from_secs(2)));
            drop(latch);
            for mut client in clients {
                tally.judge(&client.try_reply(), Expected::body("released").or_refusal(&[503]));
            }
            tally.require(tally.right() == capacity as u64, "not its capacity was served");
            format!("{kind}: {count} blocking requests at once, with room for {capacity}")
        });
    }
}

/// Handlers panic before their reply, and in the middle of it.
pub fn panics(trial: &Trial) {
    let site = trial.site(WORKLOAD);
    let server = trial.start(site.add_probe("probe"));
    Stage::new(trial, &server, Ordinary::Handler).run(|tally| {
        let (clients, rounds) = trial.pick((4, 10), (20, 250));
        at_once(clients, |_| {
            let mut client = server.connect();
            for _ in 0..rounds {
                tally.judge(&ask(&mut client, &get("/probe/panic")), Expected::refusal(&[500]));
                tally.judge(&ask(&mut client, &get("/probe/hello")), Expected::body("hello"));
                let midway = ask_once(&server, &get("/probe/stream?bytes=100000&flush&end=panic"));
                tally.judge(&midway, Expected::default().or_cut());
            }
        });
        format!("{} panics before the reply, and as many in the middle of it", clients * rounds)
    });
}

/// One app's handlers hang, in greater number than there are threads, and half their clients leave.
pub fn hangs(trial: &Trial) {
    let site =
        trial.site(&format!("{WORKLOAD}stuck_request_warning = '{}'", trial.pick("1ms", "3s")));
    let server = trial.start(site.add_probe("probe"));
    Stage::new(trial, &server, Ordinary::Handler).run(|tally| {
        let (latch, count) = (latch(&site), trial.pick(40, 1000));
        let clients = crowd(&server, count, &get("/probe/latch"));
        eventually("all hang or wait", || {
            server.status()["apps"]["probe"]["requests"]["in_flight"] == count
        });
        server.await_log("probe: GET /probe/latch");
        let staying: Vec<_> = clients.into_iter().step_by(2).collect();
        drop(latch);
        for mut client in staying {
            tally.judge(&client.try_reply(), Expected::body("released"));
        }
        format!("{count} requests hang in one app until the log names them; half the clients leave")
    });
}

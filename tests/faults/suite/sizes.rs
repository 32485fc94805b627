//! Ten times the usual number of apps, routes, sessions and files, and ten times the usual body.

use std::time::Duration;

use super::SuiteRun;
use super::requests::{HELLO, WORKLOAD, ask, cookie, deploy_zip, get, get_with, upload};
use super::results::{Expected, Results};
use super::runner::{FaultRunner, Ordinary, at_once};
use super::usage::cpu_time;
use crate::support::{Client, Server, Site};

/// Ten times the size may cost this many times the processor time. A square would cost 100.
const MOST_GROWTH: u32 = 25;
/// Less than this is a few ticks of the clock that measures it.
const LEAST_MEASURED: Duration = Duration::from_millis(50);

struct Dimension {
    name: &'static str,
    /// The usual size, in the quick form and the full one.
    usual: (usize, usize),
    /// The most memory that each one may go on taking.
    held_bytes: u64,
    prepare: fn(&Site, usize),
    exercise: fn(&Server, &Results, usize),
}

const DIMENSIONS: [Dimension; 5] = [
    Dimension {
        name: "apps",
        usual: (3, 50),
        held_bytes: 32 << 10,
        prepare: |site, count| {
            for n in 0..count {
                site.write(&format!("webapps/app{n}/app.toml"), "builtin = 'workload'");
            }
        },
        exercise: |server, results, count| {
            each(server, count, |client, n| {
                results
                    .record(&ask(client, &get(&format!("/app{n}/hello"))), Expected::body(HELLO));
            });
        },
    },
    Dimension {
        name: "routes",
        usual: (20, 5000),
        held_bytes: 0,
        prepare: |site, count| {
            let manifest = format!("builtin = 'workload'\nparams.extra_routes = {count}");
            site.write("webapps/routes/app.toml", manifest);
        },
        exercise: |server, results, count| {
            each(server, count, |client, n| {
                let path = format!("/routes/extra/{n}{}", ["", "/7"][n % 2]);
                results.record(&ask(client, &get(&path)), Expected::body(HELLO));
            });
        },
    },
    Dimension {
        name: "sessions",
        usual: (20, 10_000),
        held_bytes: 512,
        prepare: |_, _| {},
        exercise: |server, results, count| {
            each(server, count, |client, _| {
                let first = ask(client, &get("/bench/session"));
                if results.record(&first, Expected::body("1")) {
                    let again = get_with("/bench/session", &cookie(&first.unwrap()));
                    results.record(&ask(client, &again), Expected::body("2"));
                }
            });
        },
    },
    Dimension {
        name: "files in a zip",
        usual: (20, 2000),
        held_bytes: 2 << 10,
        prepare: |site, count| {
            deploy_zip(
                site,
                "zip",
                (0..count).map(|n| (format!("public/{n}"), n.to_string().into())),
            );
        },
        exercise: |server, results, count| {
            each(server, count, |client, n| {
                results.record(
                    &ask(client, &get(&format!("/zip/{n}"))),
                    Expected::body(&n.to_string()),
                );
            });
        },
    },
    Dimension {
        name: "KiB uploaded and downloaded",
        usual: (200, 10_000),
        held_bytes: 0,
        prepare: |_, _| {},
        exercise: |server, results, kib| {
            let (mut client, size) = (server.connect(), kib << 10);
            let uploaded = ask(&mut client, &upload("/bench/upload", 1, "a", size));
            results.record(&uploaded, Expected::body(&size.to_string()));
            let downloaded = ask(&mut client, &get(&format!("/bench/stream?kib={kib}")));
            results.record(&downloaded, Expected::body(&vec![b'x'; size]));
        },
    },
];

/// Shares the numbers below `count` among a few connections.
fn each(server: &Server, count: usize, visit: impl Fn(&mut Client, usize) + Sync) {
    const CLIENTS: usize = 8;
    at_once(CLIENTS, |first| {
        let mut client = server.connect();
        (first..count).step_by(CLIENTS).for_each(|number| visit(&mut client, number));
    });
}

/// Each is served rightly, and in the full form at a cost in proportion, the start included.
pub fn sizes(suite_run: &SuiteRun) {
    for Dimension { name, usual, held_bytes, prepare, exercise } in DIMENSIONS {
        let start = |size| {
            let site = suite_run.site(WORKLOAD);
            prepare(&site, size);
            suite_run.start(&site)
        };
        let usual = suite_run.pick(usual.0, usual.1);
        let (small, large) = (start(usual), 10 * usual);
        exercise(&small, &Results::default(), usual);
        let cost = |server: &Server| (cpu_time(server), server.proc_status("VmHWM") >> 10);
        let (usual_time, usual_peak) = cost(&small);
        drop(small);

        let (server, held_kib) = (start(large), (held_bytes * large as u64) >> 10);
        FaultRunner { held_kib, ..FaultRunner::new(suite_run, &server, Ordinary::Handler) }.run(
            |results| {
                exercise(&server, results, large);
                let (time, peak) = cost(&server);
                let is_in_proportion = time <= usual_time.max(LEAST_MEASURED) * MOST_GROWTH;
                results.require(
                    is_in_proportion || !suite_run.is_full,
                    "the time is out of proportion",
                );
                results.require(peak <= 10 * usual_peak, "the memory is out of proportion");
                format!(
                    "{large} {name}: CPU {time:.2?}, peak {peak} MiB \
                 (a tenth: {usual_time:.2?}, {usual_peak} MiB)"
                )
            },
        );
    }
}

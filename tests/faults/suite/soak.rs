//! Mixed load for a long time, while the app is redeployed and the conf is reloaded.

use std::thread;
use std::time::{Duration, Instant};

use quaycat::executor::Kinds;

use super::SuiteRun;
use super::requests::{HELLO, SMALL_FILE, WORKLOAD, ask, cookie, deploy_probe, get, get_with};
use super::requests::{post, spilled_parts, upload};
use super::results::{Expected, Results};
use super::runner::{FaultRunner, Ordinary, at_once};
use crate::support::{Server, eventually};

const LARGE_FILE: usize = 5 << 20;
/// So that the soak is bounded in count, and its log in size, on any machine.
const PAUSE: Duration = Duration::from_millis(2);

/// Nothing is refused but a handler's panic, and no session loses an update.
pub fn soak(suite_run: &SuiteRun) {
    let conf = |kind: &str| {
        format!(
            "{WORKLOAD}executor.default.kind = '{kind}'\nexecutor.default.queue = 100\n\
             access_log = {{ file = 'access.log', rotate_size = '5MB', keep = 2 }}"
        )
    };
    let site = suite_run.site(&conf("tomcat"));
    site.write("webapps/files/public/large.bin", vec![b'x'; LARGE_FILE]);
    deploy_probe(&site, 0);
    let server = suite_run.start(&site);
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let (clients, end) = (suite_run.pick(4, 32), Instant::now() + suite_run.soak_time);
        let kinds = Kinds::default();
        let mut kinds = kinds.names().into_iter().cycle();
        let mut changes = 0;
        thread::scope(|scope| {
            scope.spawn(|| at_once(clients, |seed| visit(&server, results, seed as u64, end)));
            while Instant::now() < end {
                changes += 1;
                deploy_probe(&site, changes);
                let is_taken = server.reload(&suite_run.conf(&conf(kinds.next().unwrap())));
                results.require(is_taken, "a reload was refused");
                let is_new = || server.get("/probe/version").text() == changes.to_string();
                eventually("the new version serves", is_new);
                thread::sleep(Duration::from_millis(suite_run.pick(100, 2000)));
            }
        });
        format!(
            "{clients} mixed clients for {:.0?}, with {changes} redeploys and as many reloads that \
             change the kind",
            suite_run.soak_time
        )
    });
    assert_eq!(spilled_parts(&site), 0);
}

fn visit(server: &Server, results: &Results, seed: u64, end: Instant) {
    let (mut random, mut client) = (fastrand::Rng::with_seed(seed), server.connect());
    let session = get_with("/probe/session", &cookie(&client.get("/probe/session")));
    let mut counts = 2..;
    while Instant::now() < end {
        let size = random.usize(1..700_000);
        let (request, body): (_, Vec<u8>) = match random.u32(..200) {
            0 => (get("/files/large.bin"), vec![b'x'; LARGE_FILE]),
            1 => {
                results.record(&ask(&mut client, &get("/probe/panic")), Expected::refusal(&[500]));
                continue;
            }
            2..6 => {
                client.send(get("/bench/stream?kib=1000"));
                client = server.connect();
                continue;
            }
            6..12 => (upload("/probe/parts", 2, "a", size), "2".into()),
            12..18 => (get(&format!("/probe/stream?bytes={size}")), vec![b'x'; size]),
            18..40 => {
                let bytes: Vec<u8> = (0..size / 100).map(|_| random.u8(..)).collect();
                (post("/bench/echo", "", &bytes), bytes)
            }
            40..60 => (get("/bench/sleep?ms=10"), HELLO.into()),
            60..110 => (session.clone(), counts.next().unwrap_or(0u64).to_string().into()),
            110..150 => (get("/files/small.txt"), SMALL_FILE.into()),
            _ => (get("/probe/hello"), "hello".into()),
        };
        if !results.record(&ask(&mut client, &request), Expected::body(&body)) {
            client = server.connect();
        }
        thread::sleep(PAUSE);
    }
}

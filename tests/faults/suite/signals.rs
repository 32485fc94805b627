//! SIGTERM and SIGKILL under load. The usage in their rows is of the first start and the last.

use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::requests::{HELLO, WORKLOAD, ask, ask_once, cookie, deploy_probe, get, get_with};
use super::requests::{SPILLED, spilled_parts, upload};
use super::results::{Expected, Results};
use super::runner::at_once;
use super::{Row, SuiteRun, Usage};
use crate::support::{PATIENCE, Server, Signal};

fn report(suite_run: &SuiteRun, results: Results, what: String, first: Usage, last: &Server) {
    let last = Usage::of(last);
    results.require(last.is_at_rest(&first, 0), format_args!("{first:?} became {last:?}"));
    suite_run.report(Row { usage: [first, last], ..results.into_row(what) });
}

/// Every request on an accepted connection is answered, and none runs without being answered.
pub fn sigterm(suite_run: &SuiteRun) {
    let (stops, clients) = suite_run.pick((2, 16), (8, 300));
    let site =
        suite_run.site(&format!("{WORKLOAD}access_log = {{ file = 'access.log', format = '%U' }}"));
    let (results, mut random) = (Results::default(), fastrand::Rng::with_seed(15));
    let mut server = suite_run.start(&site);
    let first = Usage::of(&server);
    let request = get("/bench/sleep?ms=20");
    for _ in 0..stops {
        let (is_signalled, deadline) = (AtomicBool::new(false), Instant::now() + PATIENCE);
        let stay = |mut client| {
            while Instant::now() < deadline {
                let outcome = ask(&mut client, &request);
                let is_right = results.record(&outcome, Expected::body(HELLO));
                if !is_right || outcome.is_ok_and(|reply| reply.header("connection").is_some()) {
                    break;
                }
            }
        };
        // A newcomer may meet a closed port. The access log shows that its request did not run.
        let come_and_go = || {
            while Instant::now() < deadline {
                let (outcome, right) = (ask_once(&server, &request), Expected::body(HELLO));
                if !results.record(
                    &outcome,
                    if is_signalled.load(SeqCst) { right.or_cut() } else { right },
                ) {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..clients / 2 {
                let mut client = server.connect();
                results.record(&ask(&mut client, &get("/bench/sleep?ms=0")), Expected::body(HELLO));
                scope.spawn(|| stay(client));
                scope.spawn(come_and_go);
            }
            thread::sleep(Duration::from_millis(random.u64(50..400)));
            is_signalled.store(true, SeqCst);
            server.signal(Signal::TERM);
        });
        results.require(server.wait().success(), "it did not exit with 0");
        server = suite_run.start(&site);
    }
    let ran = fs::read_to_string(site.path("access.log")).unwrap().matches("/sleep").count();
    results.require(ran as u64 == results.right(), format_args!("{ran} requests were logged"));
    report(
        suite_run,
        results,
        format!("{stops} stops under {clients} busy clients"),
        first,
        &server,
    );
}

/// One client's session, which counts its requests.
struct Visitor {
    request: Vec<u8>,
    /// The count that the store is known to have had on disk.
    saved: u64,
    /// When each later count was answered.
    answered: Vec<Instant>,
}

/// A kill during session changes, uploads, a redeploy, or the start itself. The next start is
/// clean, and each session is as it was at some moment since the start before.
pub fn sigkill(suite_run: &SuiteRun) {
    let (kills, longest_life) = suite_run.pick((3, 700), (20, 1500));
    let site = suite_run.site(WORKLOAD);
    deploy_probe(&site, 0);
    let (results, mut random) = (Results::default(), fastrand::Rng::with_seed(9));
    let mut server = suite_run.start(&site);
    let newcomer = |_| {
        let request = get_with("/probe/session", &cookie(&server.get("/probe/session")));
        Mutex::new(Visitor { request, saved: 1, answered: Vec::new() })
    };
    let visitors: Vec<_> = (0..4).map(newcomer).collect();
    server.stop();
    server = suite_run.start(&site);
    let (first, large) = (Usage::of(&server), upload("/probe/parts", 4, "a", SPILLED / 4));
    let mut oldest_loss = Duration::ZERO;

    for version in 1..=kills {
        let deadline = Instant::now() + PATIENCE;
        let load = |number: usize| {
            let mut visitor = visitors[number].lock().unwrap();
            while Instant::now() < deadline {
                let next = (visitor.saved + visitor.answered.len() as u64 + 1).to_string();
                if !results
                    .record(&ask_once(&server, &visitor.request), Expected::body(&next).or_cut())
                {
                    break;
                }
                visitor.answered.push(Instant::now());
                results.record(&ask_once(&server, &large), Expected::body("4").or_cut());
            }
        };
        let killed = thread::scope(|scope| {
            scope.spawn(|| at_once(visitors.len(), load));
            deploy_probe(&site, version);
            thread::sleep(Duration::from_millis(random.u64(..longest_life)));
            server.signal(Signal::KILL);
            Instant::now()
        });
        server.wait();
        let mut starting =
            suite_run.command(&site).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        thread::sleep(Duration::from_millis(random.u64(..60)));
        starting.kill().and_then(|()| starting.wait()).unwrap();

        server = suite_run.start(&site);
        let log = server.log();
        results.require(!log.contains("ERROR") && !log.contains("WARN"), &log);
        results.require(spilled_parts(&site) == 0, "temporary files were left");
        results.record(
            &ask_once(&server, &get("/probe/version")),
            Expected::body(&version.to_string()),
        );
        for visitor in &visitors {
            let visitor = &mut *visitor.lock().unwrap();
            let found =
                ask_once(&server, &visitor.request).unwrap().text().parse::<u64>().unwrap() - 1;
            // One more change may have been saved without its answer getting out.
            let possible = visitor.saved..=visitor.saved + visitor.answered.len() as u64 + 1;
            assert!(possible.contains(&found), "a session has {found}, outside {possible:?}");
            if let Some(&lost) = visitor.answered.get((found - visitor.saved) as usize) {
                oldest_loss = oldest_loss.max(killed - lost);
            }
            (visitor.saved, visitor.answered) = (found, vec![Instant::now()]);
        }
    }
    server.await_status("/connectors/http/connections", 0);
    let what = format!(
        "{kills} kills under load and {kills} while starting; the oldest session change lost was \
         {oldest_loss:.0?} old"
    );
    report(suite_run, results, what, first, &server);
}

//! Reports, warnings, dumps and figures.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use quaycat::executor::*;

use crate::rig::*;

/// A pool of one blocked thread, whose reports go to a channel once `sink` lets them.
fn blocked(
    options: Options,
    interval: Duration,
    sink: Gate,
    gate: &Gate,
) -> (Executor, mpsc::Receiver<Report>) {
    let (sender, reports) = mpsc::channel();
    let builder = Executor::builder("test", settings("tomcat", &options));
    let builder = builder.report_interval(interval).report_sink(move |report| {
        _ = sender.send(report.clone());
        sink.pass();
    });
    let pool = builder.start().unwrap();
    pool.submit(gate.task("GET /slow")).unwrap();
    settle(&pool);
    (pool, reports)
}

fn reject(pool: &Executor, count: usize) {
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..count / 4 {
                    assert_eq!(pool.execute(|| ()), Err(Rejection::Saturated));
                }
            });
        }
    });
}

#[test]
fn a_thousand_rejections_give_one_report() {
    let gate = Gate::default();
    let (pool, reports) = blocked(sizes(1, 1, 0), 10 * PATIENCE, Gate::opened(), &gate);
    reject(&pool, 1000);
    let report = reports.recv_timeout(PATIENCE).unwrap().to_string();
    assert!(report.starts_with("executor test is exhausted: threads 1 of 1"), "{report}");
    assert!(report.contains("\n  test-exec-1 for ") && report.ends_with(": GET /slow"), "{report}");
    gate.open();
    drop(pool);
    assert_eq!(reports.iter().count(), 0);
}

#[test]
fn another_report_comes_after_the_interval() {
    let (gate, begun) = (Gate::default(), Instant::now());
    let (pool, reports) = blocked(sizes(1, 1, 0), 3 * BRIEF, Gate::opened(), &gate);
    let mut seen = 0;
    eventually(true, || {
        reject(&pool, 4);
        seen += reports.try_iter().count();
        seen >= 2
    });
    assert!(begun.elapsed() >= 3 * BRIEF);
    gate.open();
}

#[test]
fn a_blocked_sink_delays_nothing() {
    let (gate, sink) = (Gate::default(), Gate::default());
    let options = Options { queue_timeout: Some(BRIEF), ..sizes(1, 1, 1) };
    let (pool, reports) = blocked(options, Duration::ZERO, sink.clone(), &gate);
    let expire =
        || assert_eq!(gate.fill(&pool, 1)[0].outcome(), Outcome::Refused(Rejection::Expired));
    expire();
    reports.recv_timeout(PATIENCE).unwrap();

    expire();
    pool.resize(settings("tomcat", &sizes(1, 1, 0))).unwrap();
    reject(&pool, 1000);
    pool.resize(settings("tomcat", &sizes(1, 2, 0))).unwrap();
    round_trip(&pool);
    gate.open();
    assert!(pool.shutdown(PATIENCE).is_clean());
    assert_eq!(reports.try_iter().count(), 0, "the sink was blocked throughout");
    sink.open();
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn warnings_are_few_and_count_every_refusal() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    let text = || String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    let warned = || -> Vec<u64> {
        let text = text();
        let warnings = text.split("executor logged (fixed, 1 thread, direct hand-off) refused ");
        warnings.skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect()
    };

    let (gate, begun) = (Gate::default(), Instant::now());
    let pool = Executor::start("logged", settings("fixed", &sizes(1, 1, 0))).unwrap();
    gate.fill(&pool, 1);
    reject(&pool, 1000);
    gate.open();
    drop(pool);
    eventually(1000, || warned().iter().sum());
    assert!(warned().len() as u64 <= 2 + begun.elapsed().as_secs() / 5, "{}", text());
    eventually(1, || text().matches("executor logged is exhausted").count());

    let builder = Executor::builder("starved", settings("tomcat", &sizes(1, 1, 0)));
    let _pool = builder.thread_factory(|_, _| Err(io::Error::other("none left"))).start().unwrap();
    eventually(true, || text().contains("executor starved cannot start a thread: none left"));
}

#[test]
fn a_dump_has_one_line_for_each_thread() {
    let (pool, gate) = (start("tomcat", sizes(2, 4, 8)), Gate::default());
    pool.submit(gate.task("two\nlines\x1b")).unwrap();
    settle(&pool);
    eventually(5, || pool.dump().lines().count());
    let dump = pool.dump();
    let lines: Vec<_> = dump.lines().map(str::trim).collect();
    assert_eq!(
        lines[0],
        "executor test (tomcat, 2 to 4 threads, queue 8, queue_timeout 30s) is running"
    );
    assert_eq!(lines[2], "submitted_count 1");
    assert!(lines[3].ends_with(r": two\nlines\u{1b}") && lines[4].ends_with(" idle"), "{dump}");
    gate.open();
}

#[test]
fn stats_serialize_with_the_queue_wait() {
    let (pool, gate) = (start("jdk", sizes(1, 1, 1)), Gate::default());
    let tasks = gate.fill(&pool, 2);
    let json = serde_json::to_value(pool.stats()).unwrap();
    let keys = [
        "threads",
        "idle",
        "active",
        "queued",
        "submitted_count",
        "largest",
        "completed",
        "rejected",
    ];
    assert_eq!(keys.map(|key| json[key].as_u64().unwrap()), [1, 0, 1, 1, 2, 1, 0, 0]);
    assert_eq!(
        (&json["kind"], &json["queue_wait"]["bounds_seconds"][2]),
        (&"jdk".into(), &0.001.into())
    );

    eventually(true, || pool.running().first().is_some_and(|running| running.age > BRIEF));
    gate.open();
    tasks[1].outcome();
    let wait = pool.stats().queue_wait;
    assert!(
        wait.sum >= Duration::from_millis(25) && wait.counts[5..].iter().sum::<u64>() >= 1,
        "{wait:?}"
    );
    assert_eq!(wait.counts.iter().sum::<u64>(), 2);
}

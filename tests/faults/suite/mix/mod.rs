//! A seeded mix of deploys, undeploys, reloads and kills, under clients of every kind of app.
//!
//! The seed fixes each thread's choices. How the threads interleave differs from run to run.

mod apps;
mod client;
mod visitor;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;
use quaycat::executor::Kinds;
use rustix::process::{Pid, Resource, kill_process};
use serde_json::Value;

use self::apps::{App, FILES, Kind, SECRET, content};
use self::visitor::{CookieJar, Visitor};
use super::SuiteRun;
use super::requests::{WORKLOAD, ask_once, get, spilled_parts};
use super::results::Results;
use super::runner::{FaultRunner, Ordinary};
use super::usage::limit;
use crate::support::{Server, Signal, Site, eventually};

const SEED: u64 = 1000;
/// The cap also counts each handler thread's whole stack, of which little is ever touched.
const MEMORY_CAP: u64 = (1024 + 200 * 8) << 20;
const MOST_RESIDENT_MIB: u64 = 512;
/// So that the mix is bounded in count, and its log in size, on any machine.
const PAUSE: Duration = Duration::from_millis(2);
/// The operator's own, which nothing may delete.
const USERS_FILES: [&str; 4] = [
    "webapps/notes.txt",
    "work/data/native/kept.db",
    "work/data/isolated/kept.db",
    "work/data/command/kept.db",
];

/// Nothing leaks, nothing is lost, and nothing is refused but by an app that is killed or gone.
pub fn mix(suite_run: &SuiteRun) {
    let (site, remote_site) = (suite_run.site(""), suite_run.site(""));
    let kinds = [
        Kind::Native,
        Kind::Isolated,
        Kind::Async,
        Kind::Folder,
        Kind::Command,
        Kind::Zip,
        Kind::Upstream,
    ];
    let apps =
        kinds.map(|kind| App::new(kind, if kind == Kind::Upstream { &remote_site } else { &site }));
    apps.iter().for_each(|app| app.deploy(0, false, &suite_run.quaycat));
    USERS_FILES.iter().for_each(|file| _ = site.write(file, "kept"));
    let start = |site: &Site| {
        let server = site.start_command(suite_run.command(site).env("PLANTED", SECRET));
        limit(&server, Resource::Data, Some(MEMORY_CAP));
        server
    };
    let remote = start(&remote_site);
    site.write("server.toml", conf(suite_run, &remote, "tomcat"));
    let mut server = start(&site);

    let clients = suite_run.pick(8, 32);
    let mut jars: Vec<_> = (0..clients).map(|_| CookieJar::default()).collect();
    // Each visitor has its session with one of the three apps that have handlers.
    let home = |seed: u64| &apps[seed as usize % 3];
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let operator = Operator { suite_run, server: &server, remote: &remote, results };
        let (address, began, is_over) =
            (server.address("http"), Instant::now(), &AtomicBool::new(false));
        let end = began + suite_run.soak_time;
        let changes: u64 = thread::scope(|scope| {
            for (jar, seed) in jars.iter_mut().zip(SEED..) {
                let (mut visitor, apps) =
                    (Visitor::new(address, seed, results, home(seed), jar), &apps);
                scope.spawn(move || {
                    while !is_over.load(SeqCst) {
                        visitor.visit(apps);
                        thread::sleep(PAUSE);
                    }
                });
            }
            scope.spawn(move || operator.reload_until(is_over));
            let change = |(app, seed)| scope.spawn(move || operator.change_until(app, seed, end));
            let changers: Vec<_> = apps.iter().zip(SEED + clients..).map(change).collect();
            let ended: Vec<_> = changers.into_iter().map(|changer| changer.join()).collect();
            is_over.store(true, SeqCst);
            ended.into_iter().map(Result::unwrap).sum()
        });
        server.await_status("/draining", Value::Array(Vec::new()));
        let peak = server.proc_status("VmHWM") >> 10;
        results.require(peak < MOST_RESIDENT_MIB, format_args!("the peak was {peak} MiB"));
        format!(
            "{clients} clients of 7 kinds of app for {:.0?}, with {changes} deploys among \
             reloads, undeploys and kills; peak {peak} MiB",
            began.elapsed()
        )
    });

    let has_left_parts = spilled_parts(&site) > 0;
    server.stop();
    let (logs, server) = (server.log() + &remote.log(), start(&site));
    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        results.require(!has_left_parts, "temporary files were left");
        results.require(!logs.contains(SECRET), "a log has the secret");
        let is_kept = USERS_FILES.iter().all(|file| site.path(file).exists())
            && site.path("releases/0/public/large.bin").exists()
            && apps.iter().all(App::is_in_place);
        results.require(is_kept, "a file of the operator's is gone");
        for (jar, seed) in jars.iter_mut().zip(SEED..) {
            Visitor::new(server.address("http"), seed, results, home(seed), jar).come_back();
        }
        "Then a restart, after which each session and logout is tried".into()
    });
}

/// The native apps guard `/private/*` by a filter of their own.
fn conf(suite_run: &SuiteRun, remote: &Server, kind: &str) -> String {
    suite_run.conf(&format!(
        "{WORKLOAD}executor.default.kind = '{kind}'\nexecutor.default.queue = 100
         access_log = {{ file = 'access.log', rotate_size = '5MB', keep = 2 }}
         app.upstream.upstream = '{}'
         [[filter]]\ntype = 'address'\nallow = []
         paths = ['/folder/private/*', '/zip/private/*', '/command/private/*', '/upstream/private/*']",
        remote.url("")
    ))
}

/// What happens to an app before its next version is deployed.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Nothing,
    BrokenVersion,
    Undeploy,
    Kill,
}

#[derive(Clone, Copy)]
struct Operator<'a> {
    suite_run: &'a SuiteRun,
    server: &'a Server,
    remote: &'a Server,
    results: &'a Results,
}

impl Operator<'_> {
    /// Each reload changes the executor's kind, or has a mistake.
    fn reload_until(self, is_over: &AtomicBool) {
        let (mut random, kinds) = (Rng::with_seed(SEED), Kinds::default());
        while !is_over.load(SeqCst) {
            let is_right = random.u32(..4) > 0;
            let right = conf(self.suite_run, self.remote, random.choice(kinds.names()).unwrap());
            let mistake = if is_right { "" } else { "io_threads = '${PLANTED}'\n" };
            let is_taken = self.server.reload(&format!("{mistake}{right}"));
            self.results.require(is_taken == is_right, "a reload had the wrong outcome");
            self.server.site.write("server.toml", right);
            self.rest(&mut random);
        }
    }

    /// Makes each change to one app, in shuffled rounds, and says how many versions that took.
    fn change_until(self, app: &App, seed: u64, end: Instant) -> u64 {
        let (mut random, mut version, quaycat) = (Rng::with_seed(seed), 0, &self.suite_run.quaycat);
        let mut round = [Change::Nothing, Change::BrokenVersion, Change::Undeploy, Change::Kill];
        while Instant::now() < end {
            random.shuffle(&mut round);
            for change in round {
                match change {
                    Change::Nothing => {}
                    Change::BrokenVersion => {
                        version += 1;
                        app.deploy(version, true, quaycat);
                        eventually("the version fails", || self.status(app)["error"].is_string());
                        self.rest(&mut random);
                    }
                    Change::Undeploy => {
                        app.undeploys.fetch_add(1, SeqCst);
                        app.undeploy();
                        eventually("the app is gone", || self.status(app).is_null());
                    }
                    Change::Kill => self.kill(app),
                }
                version += 1;
                app.deploy(version, false, quaycat);
                self.await_version(app, version);
                app.undeploys.fetch_add((change == Change::Undeploy).into(), SeqCst);
                self.rest(&mut random);
            }
        }
        version
    }

    /// Kills the app's process, if it has one of its own for good, and waits for the next.
    fn kill(self, app: &App) {
        if !matches!(app.kind, Kind::Isolated | Kind::Command) {
            return;
        }
        let process = || self.status(app)["process"].take();
        let pid = process()["pid"].as_i64().unwrap();
        if app.kind == Kind::Command {
            let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
            self.results.require(!environment.contains(SECRET), "a program was given the secret");
        }
        app.kills.fetch_add(1, SeqCst);
        kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        eventually("it runs again", || {
            let process = process();
            process["pid"] != pid && process["state"] == "running"
        });
        self.await_version(app, app.serving.load(SeqCst));
        app.kills.fetch_add(1, SeqCst);
    }

    fn await_version(self, app: &App, version: u64) {
        let (name, size) = FILES[0];
        eventually(&format!("version {version} of {} serves", app.name), || {
            let outcome = ask_once(self.server, &get(&format!("/{}/{name}", app.name)));
            outcome.is_ok_and(|reply| reply.body == content(version, size))
                && self.status(app)["error"].is_null()
        });
        app.serving.store(version, SeqCst);
    }

    /// From the server that deploys it.
    fn status(self, app: &App) -> Value {
        thread::sleep(Duration::from_millis(25));
        let mut status =
            if app.kind == Kind::Upstream { self.remote } else { self.server }.status();
        self.results.require(!status.to_string().contains(SECRET), "/status has the secret");
        status["apps"][&app.name].take()
    }

    fn rest(self, random: &mut Rng) {
        thread::sleep(Duration::from_millis(random.u64(..self.suite_run.pick(400, 6000))));
    }
}

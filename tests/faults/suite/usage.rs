//! What a server is using, and the limits that the system puts on that.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::Value;

use crate::support::Server;

/// Room for what starts with the first session, upload or new app, and then stays.
const SPARE_THREADS: u64 = 3;
const SPARE_DESCRIPTORS: u64 = 8;
/// Room for what the allocator keeps for reuse.
const SPARE_KIB: u64 = 32 << 10;

/// A server's use of the system at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Resident memory that no file backs.
    pub memory_kib: u64,
    /// The process's threads, less the admin port's workers, which only the measuring starts.
    pub threads: u64,
    /// Open descriptors.
    pub descriptors: u64,
    /// Over all executors.
    pub submitted_count: u64,
    /// Connections, and requests that are held back or in flight.
    unfinished: u64,
    /// The threads that executors keep by design.
    kept_threads: u64,
}

impl Usage {
    pub(super) fn of(server: &Server) -> Self {
        let status = server.status();
        let number = |value: &Value| value.as_u64().unwrap();
        let over_executors = |figure: &dyn Fn(&Value) -> u64| -> u64 {
            status["executors"].as_object().unwrap().values().map(figure).sum()
        };
        // An isolated app's executor, `NAME/APP`, has its threads in another process.
        let executors = status["executors"].as_object().unwrap().iter();
        let own = executors.filter(|(name, _)| !name.contains('/')).map(|(_, executor)| executor);
        let kept = |executor: &Value| match executor["kind"].as_str() {
            Some("fixed" | "limited") => number(&executor["threads"]),
            _ => number(&executor["threads"]).min(number(&executor["min_threads"])),
        };
        Self {
            memory_kib: server.proc_status("RssAnon"),
            threads: threads(server),
            descriptors: fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count() as u64,
            submitted_count: over_executors(&|executor| number(&executor["submitted_count"])),
            unfinished: number(&status["connectors"]["http"]["connections"])
                + number(&status["requests"]["in_flight"]),
            kept_threads: own.map(kept).sum(),
        }
    }

    /// Whether all is back where it was, but for `held_kib` of data that the server is to keep.
    pub(super) fn is_at_rest(&self, before: &Self, held_kib: u64) -> bool {
        let other_threads = |usage: &Self| usage.threads.saturating_sub(usage.kept_threads);
        self.submitted_count + self.unfinished == 0
            && other_threads(self) <= other_threads(before) + SPARE_THREADS
            && self.descriptors <= before.descriptors + SPARE_DESCRIPTORS
            && self.memory_kib <= before.memory_kib + held_kib + SPARE_KIB
    }
}

fn threads(server: &Server) -> u64 {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| !name.starts_with("admin-exec")).count() as u64
}

/// The processor time that the server has used since it started.
pub fn cpu_time(server: &Server) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    let ticks: u32 = user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum();
    Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32
}

/// Lowers a limit of the running server. `None` lifts it again.
pub fn limit(server: &Server, resource: Resource, most: Option<u64>) {
    let maximum = getrlimit(resource).maximum;
    let limits = Rlimit { current: most.or(maximum), maximum };
    prlimit(Pid::from_raw(server.pid() as i32), resource, limits).unwrap();
}

//! Looks at the probe from outside.

use std::fs;

use serde_json::Value;

use crate::support::matrix::Fixture;
use crate::support::{Reply, Server, eventually};

#[track_caller]
pub fn json(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.text());
    serde_json::from_slice(&reply.body).unwrap()
}

/// The process that answers for the probe.
pub fn probe_pid(server: &Server) -> u32 {
    json(&server.get("/probe/describe/pid"))["pid"].as_u64().unwrap() as u32
}

/// Waits until a process has this many threads that are of the probe's runtime, or watch it.
#[track_caller]
pub fn await_threads(pid: u32, count: usize) {
    eventually(&format!("the probe has {count} threads"), || threads(pid) == count);
}

fn threads(pid: u32) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.starts_with("probe-async") || name == "async-monitor\n").count()
}

/// How often the log has `text`, once all that the probe has logged so far has arrived.
pub fn times_logged(fixture: &Fixture, text: &str) -> usize {
    let count = |text| fixture.server.log().matches(text).count();
    let marks = count("the probe has something to say");
    fixture.get("/probe/log");
    eventually("it is logged", || count("the probe has something to say") > marks);
    count(text)
}

//! Says in plain words what limits a setting, and why one did better than another.
//!
//! Each sentence quotes the figures that it rests on, which are those at the most connections.

use super::candidate::{Candidate, Level, Sample, cores};
use crate::executor::three_quarters;

/// So many times as many threads is clearly more.
const MORE_THREADS: f64 = 1.25;
/// A wait for a thread that is under this share of the median latency does not matter.
const SHORT_WAIT: f64 = 0.1;
/// wrk runs on the same cores, so the server never gets all of them.
const BUSY_PERCENT: f64 = 60.0;

/// Why `winner` did better than `current`.
pub(super) fn of_change(winner: &Candidate, current: &Candidate, uses_executor: bool) -> String {
    let (new, old, label) = (&busiest(winner).summary, &busiest(current).summary, winner.label());
    let (threads, old_threads) = (new.peak_threads, old.peak_threads);
    if !winner.setting.changes_pool {
        let pool = if uses_executor { "executor" } else { "runtime" };
        format!("The {pool} is not the limit: it was left as it is, and the gain is from {label}.")
    } else if old.rejections > 0 && new.rejections == 0 {
        format!(
            "The current setting had no room for {} requests, and refused them. {label} had room for all.",
            old.rejections
        )
    } else if has_more_threads(new, old) && waits(old) && new.wait_ms < old.wait_ms {
        format!(
            "Requests waited {:.1} ms for one of {old_threads} threads. With {threads} threads they waited {:.1} ms.",
            old.wait_ms, new.wait_ms
        )
    } else if has_more_threads(old, new) && is_busy(old) {
        format!(
            "The CPU was busy ({:.0}%), so {old_threads} threads only took turns on it. With {threads}, each request runs to its end sooner.",
            old.cpu_percent
        )
    } else {
        format!(
            "The figures show no one cause: it had {threads} threads against {old_threads}, a wait of {:.1} ms for one against {:.1} ms, and {:.0}% CPU against {:.0}%.",
            new.wait_ms, old.wait_ms, new.cpu_percent, old.cpu_percent
        )
    }
}

/// What keeps `chosen` from serving more, if the figures show that. `no_faster` are the settings
/// whose rate is not clearly higher.
pub(super) fn of_limit(
    chosen: &Candidate,
    no_faster: &[&Candidate],
    uses_executor: bool,
) -> Option<String> {
    let Level { summary: run, connections, .. } = busiest(chosen);
    let (threads, cpu) = (run.peak_threads, run.cpu_percent);
    let pool = if uses_executor { "executor" } else { "runtime" };
    let not_the_limit = match chosen.setting.changes_pool {
        true => format!("With that, the {pool} is no longer the limit"),
        false => format!("The {pool} is not the limit"),
    };
    let behind = "such as a connection pool, whose size --try params.KEY=VALUE can vary";
    let larger = no_faster.iter().find(|other| has_more_threads(&busiest(other).summary, run));
    // An app that shares its executor gets only most of the threads.
    let is_full = threads >= three_quarters(run.max_threads) && *connections as usize > threads;
    Some(if is_busy(run) {
        format!(
            "{not_the_limit}, the CPU is: the server used {cpu:.0}%, and shared {} cores with wrk.",
            cores()
        )
    } else if run.rejections > 0 {
        return None;
    } else if !waits(run) {
        format!(
            "{not_the_limit}: requests waited {:.2} ms for a thread, and took {:.2} ms in all. The time goes in the handler or behind it, {behind}.",
            run.wait_ms, run.p50_ms?
        )
    } else if !uses_executor {
        "Requests waited for the runtime, which had CPU to spare: try a higher max_in_flight, and look in the log for a blocked worker.".into()
    } else if let Some(larger) = larger {
        format!(
            "{not_the_limit}: {} ran {} threads rather than {threads}, and served no more. The limit is behind the handler, {behind}.",
            larger.label(),
            busiest(larger).summary.peak_threads
        )
    } else if is_full {
        format!(
            "It ran {threads} threads, all that it may, with CPU to spare, so more may help: --try max_threads={}",
            connections.min(&10_000)
        )
    } else {
        return None;
    })
}

fn busiest(candidate: &Candidate) -> &Level {
    candidate.levels.last().expect("there is at least one connection count")
}

fn has_more_threads(one: &Sample, other: &Sample) -> bool {
    one.peak_threads as f64 > other.peak_threads as f64 * MORE_THREADS
}

fn waits(run: &Sample) -> bool {
    run.p50_ms.is_none_or(|latency| run.wait_ms > latency * SHORT_WAIT)
}

fn is_busy(run: &Sample) -> bool {
    run.cpu_percent > BUSY_PERCENT * f64::from(cores())
}

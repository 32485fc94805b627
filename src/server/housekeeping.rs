//! What the server does by the clock: renew certificates, warn of stuck requests, and give back
//! the memory that a burst has left free.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::running::Running;
use crate::observe::Figures;

const INTERVAL: Duration = Duration::from_secs(1);
const TICKS_BETWEEN_RELEASES: u64 = 5;
/// A server that ends more requests than this between releases will soon use the memory again.
const BUSY: u64 = 1000;

pub(super) fn start(server: &Arc<Running>) -> io::Result<()> {
    let server = Arc::downgrade(server);
    let keep_house = move || {
        let (mut stuck, mut requests) = (HashMap::new(), 0);
        for tick in 1u64.. {
            thread::sleep(INTERVAL);
            let Some(server) = server.upgrade() else { return };
            server.refresh_certificates();
            stuck = warn_of_stuck_requests(&server, stuck);
            if tick.is_multiple_of(TICKS_BETWEEN_RELEASES) {
                requests = release_memory_if_quiet(&server, requests);
            }
        }
    };
    thread::Builder::new().name("housekeeping".into()).spawn(keep_house).map(drop)
}

/// Takes and gives the number of requests so far.
fn release_memory_if_quiet(server: &Running, earlier: u64) -> u64 {
    let requests: u64 = server.services.recorder.snapshot().iter().map(Figures::requests).sum();
    if requests.saturating_sub(earlier) <= BUSY {
        super::sys::release_free_memory();
    }
    requests
}

/// By thread name: what it was running, and for how long.
type Stuck = HashMap<String, (String, Duration)>;

/// Warns once when a request passes the threshold, and says so when it ends.
fn warn_of_stuck_requests(server: &Running, mut known: Stuck) -> Stuck {
    let in_force = server.in_force.load_full();
    let running = server.executors().into_values().flat_map(|executor| executor.running);
    let mut stuck = Stuck::new();
    for request in running.filter(|request| request.age >= in_force.settings.stuck_request_warning)
    {
        if known.get(&request.thread).is_some_and(|(_, age)| *age <= request.age) {
            known.remove(&request.thread);
        } else {
            tracing::warn!("a request may be stuck: {request}");
        }
        stuck.insert(request.thread, (request.task, request.age));
    }
    for (thread, (task, age)) in known {
        tracing::info!("the stuck request has ended: {thread} after more than {age:.0?}: {task}");
    }
    stuck
}

//! What the server does by the clock: renew certificates, warn of stuck requests, and give back
//! the memory that a burst has left free.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use super::running::Running;
use super::trimmer::Trimmer;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn start(server: &Arc<Running>) -> io::Result<()> {
    let server = Arc::downgrade(server);
    let keep_house = move || {
        let (mut stuck, mut trimmer) = (HashMap::new(), Trimmer::new());
        loop {
            thread::sleep(INTERVAL);
            let Some(server) = server.upgrade() else { return };
            server.refresh_certificates();
            stuck = warn_of_stuck_requests(&server, stuck);
            trimmer.trim_if_quiet(&server.services.telemetry);
        }
    };
    thread::Builder::new().name("housekeeping".into()).spawn(keep_house).map(drop)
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

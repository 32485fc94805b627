//! Dubbo's abort-with-report: tells the operator of refusals, at a limited rate.
//!
//! All of it is written by a thread that does nothing else, so a blocked log delays no task and
//! no deadline.

use std::fmt;
use std::time::Duration;

use super::pool::{Alert, Pool};
use super::task::contain;
use super::{Running, Stats};

pub(super) const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) type Sink = Box<dyn Fn(&Report) + Send>;

/// What the threads of an executor were doing when it had to refuse a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The executor's name.
    pub executor: String,
    /// Its figures.
    pub stats: Stats,
    /// Its tasks, longest running first.
    pub running: Vec<Running>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "executor {} is exhausted: {}", self.executor, self.stats)?;
        self.running.iter().try_for_each(|running| write!(f, "\n  {running}"))
    }
}

pub(super) fn log(report: &Report) {
    tracing::warn!("{report}");
}

/// The body of the reporter thread.
pub(super) fn run(pool: &Pool, sink: &Sink) {
    let name = pool.name();
    let mut refused_before = 0;
    while let Some(alert) = pool.next_alert() {
        let stats = pool.stats();
        contain(|| match alert {
            Alert::Refusals => {
                let refused = stats.rejected + stats.expired;
                let tasks = refused - std::mem::replace(&mut refused_before, refused);
                if tasks > 0 {
                    let settings = pool.settings();
                    tracing::warn!("executor {name} ({settings}) refused {tasks} task(s): {stats}");
                }
            }
            Alert::SpawnFailed(error) => tracing::warn!(
                "executor {name} cannot start a thread: {error}; raise the limit on processes \
                 or memory, or lower max_threads: {stats}"
            ),
            Alert::Exhausted => {
                sink(&Report { executor: name.to_owned(), stats, running: pool.running() })
            }
        });
    }
}

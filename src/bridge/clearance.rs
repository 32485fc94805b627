//! The passes that a request needs before it may have a thread.
//!
//! They are always taken in one order: streaming before running, and within each the connection's,
//! the app's, then the lane's. So nothing that waits at a narrow gate holds a wider one's pass of
//! the same sort, and no party can use up another's.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use super::Lane;
use crate::api::{Error, Result};
use crate::exchange::{Allowance, Gate, Link, Pass};
use crate::executor::Rejection;
use crate::observe::Throttle;

/// How long a stalled client keeps its thread while other streams are waiting for one.
const STALL_WHEN_CROWDED: Duration = Duration::from_secs(5);

/// The gates on a request's way, and the passes it holds so far.
#[derive(Default)]
pub(super) struct Clearance {
    /// The connection's and the app's, where they apply.
    allowances: [Option<Arc<Allowance>>; 2],
    passes: Vec<Pass>,
    /// Set while the streaming passes are held.
    streaming: Option<Crowd>,
}

impl Clearance {
    pub fn new(lane: &Lane, app: Option<&Arc<Allowance>>, link: &dyn Link) -> Self {
        let connection =
            link.allowance(std::ptr::from_ref(lane).addr(), lane.current().limits.threads);
        Self { allowances: [connection, app.cloned()], ..Self::default() }
    }

    /// Takes the streaming passes if they are all free.
    pub fn try_stream(&mut self, lane: &Lane) -> Option<Crowd> {
        if self.streaming.is_none() {
            let gates = self.streaming_gates(lane);
            self.passes.extend(gates.iter().map(Gate::try_enter).collect::<Option<Vec<_>>>()?);
            self.streaming = Some(Crowd(gates));
        }
        self.streaming.clone()
    }

    /// Waits for the streaming passes.
    pub async fn stream(&mut self, lane: &Lane, link: &dyn Link) -> Result<Crowd> {
        if let Some(crowd) = self.try_stream(lane) {
            return Ok(crowd);
        }
        let gates = self.streaming_gates(lane);
        for gate in &gates {
            self.passes.push(wait_at(gate, lane, link).await?);
        }
        Ok(self.streaming.insert(Crowd(gates)).clone())
    }

    /// Waits for the running passes.
    pub async fn run(&mut self, lane: &Lane, link: &dyn Link) -> Result<()> {
        for Allowance { running, .. } in self.allowances.iter().flatten().map(Arc::as_ref) {
            self.passes.push(match running.try_enter() {
                Some(pass) => pass,
                None => Box::pin(wait_at(running, lane, link)).await?,
            });
        }
        Ok(())
    }

    fn streaming_gates(&self, lane: &Lane) -> Vec<Gate> {
        let own = self.allowances.iter().flatten().map(|allowance| allowance.streaming.clone());
        own.chain([lane.current().streaming.clone()]).collect()
    }
}

/// Waiting at a gate is queueing: it has the queue's deadline, and ends if the client leaves.
async fn wait_at(gate: &Gate, lane: &Lane, link: &dyn Link) -> Result<Pass> {
    static WARNING: Throttle = Throttle::new(Duration::from_secs(5));
    let deadline = lane.current().limits.queue_timeout;
    let rejection = tokio::select! {
        biased;
        pass = gate.enter() => match pass {
            Some(pass) => return Ok(pass),
            None => Rejection::Saturated,
        },
        () = poll_fn(|cx| link.poll_input_ended(cx)) => return Err(unavailable(Rejection::Saturated)),
        () = tokio::time::sleep(deadline) => Rejection::Expired,
    };
    lane.count(rejection);
    if WARNING.allow() {
        let executor = lane.executor();
        tracing::warn!(
            "executor {}: refused a request because its app, its connection or streaming \
             requests already have all the threads they may ({rejection}); {}",
            executor.name(),
            lane.stats(),
        );
    }
    Err(unavailable(rejection))
}

/// The 503 for a request that gets no thread.
pub(super) fn unavailable(rejection: Rejection) -> Error {
    Error::new(http::StatusCode::SERVICE_UNAVAILABLE, rejection.to_string())
}

/// Lets a thread that waits on its client see whether others want its place.
#[derive(Clone)]
pub(super) struct Crowd(Vec<Gate>);

impl Crowd {
    /// How much longer to wait before looking again, for a client that has been stalled for
    /// `stalled` and is allowed `timeout`. `None` means give up.
    pub fn patience(&self, stalled: Duration, timeout: Duration) -> Option<Duration> {
        let is_wanted =
            stalled >= STALL_WHEN_CROWDED && self.0.iter().any(|gate| gate.waiting() > 0);
        let left = timeout.checked_sub(stalled).filter(|_| !is_wanted)?;
        Some(left.min(Duration::from_millis(500)))
    }
}

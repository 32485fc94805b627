//! The passes that a request needs before it may have a thread.
//!
//! They are always taken in one order: streaming before running, and within each the connection's,
//! the app's, then the lane's. So nothing that waits at a narrow gate holds a wider one's pass of
//! the same sort, and no party can use up another's.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;

use super::NamedExecutor;
use crate::api::{Error, Result};
use crate::exchange::{Allowance, ConnectionHandle, Gate, Pass, Tally};
use crate::executor::Rejection;
use crate::telemetry::Throttle;

/// The gates on a request's way, and the passes it holds so far.
#[derive(Default)]
pub(super) struct Clearance {
    /// The connection's and the app's, where they apply.
    allowances: [Option<Arc<Allowance>>; 2],
    passes: Vec<Pass>,
    /// Set while the streaming passes are held.
    streaming: Option<Crowd>,
    pub stake: Stake,
}

/// What is lost if a request gets no thread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stake {
    /// Nothing: it can be turned away, and sent again.
    #[default]
    Nothing,
    /// Its handler may have changed something, and only the streamed reply is still owed.
    Reply,
}

impl Stake {
    /// What to tell the client. A 503 invites it to send the request again.
    pub fn refusal(self, rejection: Rejection) -> Error {
        match self {
            Self::Nothing => Error::new(StatusCode::SERVICE_UNAVAILABLE, rejection.to_string()),
            Self::Reply => Error::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the request was carried out, but its reply got no thread: {rejection}"),
            ),
        }
    }

    /// Ready if the client may have left, and nothing is owed to one that has only half-closed.
    pub fn poll_abandoned(self, link: &dyn ConnectionHandle, cx: &mut Context<'_>) -> Poll<()> {
        if self == Self::Nothing { link.poll_input_ended(cx) } else { Poll::Pending }
    }
}

impl Clearance {
    pub fn new(
        lane: &NamedExecutor,
        app: Option<&Arc<Allowance>>,
        link: &dyn ConnectionHandle,
    ) -> Self {
        let connection =
            link.allowance(std::ptr::from_ref(lane).addr(), lane.current().limits.threads);
        Self { allowances: [connection, app.cloned()], ..Self::default() }
    }

    /// Takes the streaming passes if they are all free.
    pub fn try_stream(&mut self, lane: &NamedExecutor) -> Option<Crowd> {
        if self.streaming.is_none() {
            let gates = self.streaming_gates(lane);
            self.passes.extend(gates.iter().map(Gate::try_enter).collect::<Option<Vec<_>>>()?);
            self.streaming = Some(Crowd(gates));
        }
        self.streaming.clone()
    }

    /// Waits for the streaming passes.
    pub async fn stream(
        &mut self,
        lane: &NamedExecutor,
        link: &dyn ConnectionHandle,
    ) -> Result<Crowd> {
        if let Some(crowd) = self.try_stream(lane) {
            return Ok(crowd);
        }
        let gates = self.streaming_gates(lane);
        for gate in &gates {
            self.passes.push(wait_at(gate, self.stake, lane, link).await?);
        }
        Ok(self.streaming.insert(Crowd(gates)).clone())
    }

    /// Waits for the running passes.
    pub async fn run(&mut self, lane: &NamedExecutor, link: &dyn ConnectionHandle) -> Result<()> {
        for Allowance { running, .. } in self.allowances.iter().flatten().map(Arc::as_ref) {
            self.passes.push(match running.try_enter() {
                Some(pass) => pass,
                None => Box::pin(wait_at(running, self.stake, lane, link)).await?,
            });
        }
        Ok(())
    }

    fn streaming_gates(&self, lane: &NamedExecutor) -> Vec<Gate> {
        let own = self.allowances.iter().flatten().map(|allowance| allowance.streaming.clone());
        own.chain([lane.streaming.clone()]).collect()
    }
}

/// Waiting at a gate is queueing: it has the queue's deadline, and ends if the client leaves.
async fn wait_at(
    gate: &Gate,
    stake: Stake,
    lane: &NamedExecutor,
    link: &dyn ConnectionHandle,
) -> Result<Pass> {
    static WARNING: Throttle = Throttle::new(Duration::from_secs(5));
    let deadline = lane.current().limits.queue_timeout;
    let _held_back = Tally::on(&lane.held_back);
    let entry = async {
        match stake {
            Stake::Nothing => gate.enter().await,
            Stake::Reply => gate.enter_however_long_the_line().await,
        }
    };
    let rejection = tokio::select! {
        biased;
        pass = entry => match pass {
            Some(pass) => return Ok(pass),
            None => Rejection::Saturated,
        },
        () = poll_fn(|cx| stake.poll_abandoned(link, cx)) => return Err(stake.refusal(Rejection::Saturated)),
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
    Err(stake.refusal(rejection))
}

/// Lets a thread that waits on its client see whether others want its place.
#[derive(Clone)]
pub(super) struct Crowd(Vec<Gate>);

impl Crowd {
    /// How much longer to wait for a client before looking again, out of the time that is `left`.
    /// `None` means give up: a client that `is_too_slow` is waited for only while nobody else waits.
    pub fn patience(&self, left: Option<Duration>, is_too_slow: bool) -> Option<Duration> {
        let must_make_way = is_too_slow && self.0.iter().any(|gate| gate.waiting() > 0);
        left.filter(|_| !must_make_way).map(|left| left.min(Duration::from_millis(500)))
    }
}

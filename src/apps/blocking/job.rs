//! A request as a task on an executor, and the I/O thread's wait for it.
//!
//! The job, not the request's future, owns the app and the passes: a client that leaves frees
//! neither while a thread is still at work for it. The answer is published in `finish`, after the
//! thread's slot and the passes are free, so a client that has its reply always finds room again.

use parking_lot::{Mutex, MutexGuard};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use http::{Method, StatusCode, Uri, Version, response};
use tokio::runtime::Handle;

use super::clearance::{Clearance, Stake};
use super::live::Opening;
use super::streamer::{Rest, Streamer};
use super::{Runner, batch};
use crate::api::{BodyWriter, Error, Request};
use crate::exchange::compress::Negotiated;
use crate::exchange::{ConnectionHandle, Response, error_response};
use crate::executor::{Executor, Outcome, Rejection, Task, Ticket};

/// What a thread is wanted for. Large parts are boxed, here and in [`Answer`], since each is moved
/// several times for every request.
pub(super) enum Work {
    Handle(Box<Request>, Negotiated),
    Produce(Box<Unproduced>),
}

/// What comes back to the I/O thread.
pub(super) enum Answer {
    Reply(Response),
    Unproduced(Box<Unproduced>),
    /// A WebSocket or an event stream.
    Live(Box<Opening>),
}

/// A streamed body, before it has its passes.
pub(super) struct Unproduced {
    pub head: response::Parts,
    pub producer: Unrun,
    pub line: RequestLine,
}

/// A producer that may never be run. Its destructor is app code, so no I/O thread runs that.
pub(super) struct Unrun(pub Option<BodyWriter>);

impl Drop for Unrun {
    fn drop(&mut self) {
        if let (Some(producer), Ok(io_thread)) = (self.0.take(), Handle::try_current()) {
            io_thread.spawn_blocking(move || drop(producer));
        }
    }
}

/// What is being served, for reports.
pub(super) type RequestLine = (Method, Uri);

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self::Reply(error_response(&error))
    }
}

impl Answer {
    /// hyper parses a connection's next request into the last reply's header map. One that has held
    /// a browser's headers need not be grown again.
    fn reuse_headers_of(&mut self, spent: Box<Request>) {
        const ROOMIEST: usize = 24;
        if let Self::Reply(reply) = self
            && spent.version() == Version::HTTP_11
            && (reply.headers().capacity() + 1..=ROOMIEST).contains(&spent.headers().capacity())
        {
            let mut roomy = spent.into_head().headers;
            roomy.clear();
            let headers = std::mem::replace(reply.headers_mut(), roomy);
            reply.headers_mut().extend(headers);
        }
    }
}

pub(super) struct Job {
    runner: Arc<Runner>,
    write_timeout: Duration,
    stake: Stake,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    work: Option<(Work, Clearance)>,
    line: Option<RequestLine>,
    /// It goes home to be freed, where it was allocated and before hyper wants its buffer again.
    spent: Option<Box<Request>>,
    answer: Option<Answer>,
    /// The end of a streamed body, held until `finish`.
    tail: Option<Box<Rest>>,
    is_published: bool,
    waiter: Option<Waker>,
}

impl Job {
    pub fn new(
        runner: &Arc<Runner>,
        work: Work,
        clearance: Clearance,
        write_timeout: Duration,
    ) -> Arc<Self> {
        let line = match &work {
            Work::Handle(request, _) => (request.method().clone(), request.uri().clone()),
            Work::Produce(unproduced) => unproduced.line.clone(),
        };
        let stake = clearance.stake;
        let state = State { work: Some((work, clearance)), line: Some(line), ..State::default() };
        Arc::new(Self { runner: runner.clone(), write_timeout, stake, state: Mutex::new(state) })
    }

    /// Has the runner's executor run it, and waits for its answer.
    pub async fn perform(self: Arc<Self>, link: &dyn ConnectionHandle) -> Answer {
        let mut queued = match self.submit() {
            Ok(queued) => queued,
            Err(rejection) => return self.stake.refusal(rejection).into(),
        };
        poll_fn(|cx| {
            let mut state = self.lock();
            if state.is_published
                && let Some(mut answer) = state.answer.take()
            {
                queued.0 = None;
                if let Some(spent) = state.spent.take() {
                    state.line = None;
                    answer.reuse_headers_of(spent);
                }
                return Poll::Ready(answer);
            }
            state.waiter = Some(cx.waker().clone());
            drop(state);
            // The end of input may be only a half-close, so it counts only against a request that
            // waits behind a saturated pool, and even that one gets an answer.
            if queued.0.is_some()
                && self.stake.poll_abandoned(link, cx).is_ready()
                && queued.withdraw()
            {
                return Poll::Ready(self.stake.refusal(Rejection::Saturated).into());
            }
            Poll::Pending
        })
        .await
    }

    fn submit(self: &Arc<Self>) -> Result<Queued, Rejection> {
        let lane = &self.runner.lane;
        loop {
            let executor = &lane.current().executor;
            match executor.submit_unwoken(self.clone()) {
                Ok(ticket) => {
                    batch::owe_wake(executor);
                    return Ok(Queued(ticket.is_waiting().then(|| (executor.clone(), ticket))));
                }
                // A reload replaced it just now.
                Err(Rejection::ShutDown) if !lane.current().executor.same_as(executor) => {}
                Err(rejection) => return Err(rejection),
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn publish(mut state: MutexGuard<'_, State>) {
        state.is_published = true;
        let waiter = state.waiter.take();
        drop(state);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }

    /// Writes a streamed body here and now if the passes are free, or else hands it back.
    fn produce(&self, unproduced: Box<Unproduced>, clearance: &mut Clearance) -> Option<Answer> {
        let Some(crowd) = clearance.try_stream(&self.runner.lane) else {
            return Some(Answer::Unproduced(unproduced));
        };
        let commit = |reply| {
            let mut state = self.lock();
            state.answer = Some(Answer::Reply(reply));
            Self::publish(state);
        };
        let report =
            |error: &Error| tracing::error!("{}: the reply failed: {error}", self.describe());
        let Unproduced { head, mut producer, .. } = *unproduced;
        match Streamer::new(head, crowd, self.write_timeout, &commit)
            .run(producer.0.take()?, report)
        {
            Rest::Whole(reply) => return Some(Answer::Reply(reply)),
            rest => self.lock().tail = Some(Box::new(rest)),
        }
        None
    }
}

impl Task for Job {
    fn run(&self) {
        let Some((work, mut clearance)) = self.lock().work.take() else { return };
        let (answer, spent) = match work {
            Work::Handle(request, encoding) => self.runner.handle(request, encoding),
            Work::Produce(unproduced) => (Answer::Unproduced(unproduced), None),
        };
        let answer = match answer {
            Answer::Unproduced(unproduced) => self.produce(unproduced, &mut clearance),
            answer => Some(answer),
        };
        if answer.is_some() {
            let mut state = self.lock();
            (state.answer, state.spent) = (answer, spent);
        }
    }

    fn finish(&self, outcome: Outcome) {
        let mut state = self.lock();
        let (unrun, tail) = (state.work.take(), state.tail.take());
        match outcome {
            _ if state.is_published => {}
            Outcome::Completed => {}
            Outcome::Panicked => {
                state.answer = Some(Error::from_status(StatusCode::INTERNAL_SERVER_ERROR).into());
            }
            Outcome::Refused(rejection) => {
                state.answer = Some(self.stake.refusal(rejection).into())
            }
        }
        Self::publish(state);
        drop(unrun);
        if let Some(Rest::Tail(pipe, last)) = tail.map(|tail| *tail) {
            pipe.finish(last);
        }
    }

    fn describe(&self) -> String {
        match &self.lock().line {
            Some((method, uri)) => format!("{}: {method} {uri}", self.runner.app),
            None => self.runner.app.clone(),
        }
    }
}

/// A job that stands behind a saturated pool. It is withdrawn if its client leaves.
struct Queued(Option<(Executor, Ticket)>);

impl Queued {
    fn withdraw(&mut self) -> bool {
        self.0.take().is_some_and(|(executor, ticket)| executor.cancel(&ticket))
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.withdraw();
    }
}

//! Takes one app's requests through its handler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::{Method, StatusCode};

use super::clearance::{Clearance, Stake};
use super::job::{Answer, Job, Unproduced, Unrun, Work};
use super::live::Opening;
use super::receive::receive;
use super::{Dispatcher, NamedExecutor, streamer};
use crate::api::{Content, Error, Instance, Request, RequestBody, Result};
use crate::exchange::compress::{self, Negotiated};
use crate::exchange::{
    Allowance, Exchange, InFlight, PublicFile, Response, ResponseBody, Service, add_slash,
};

/// A running app and the lane that it runs on.
pub struct Runner {
    /// The app's name, for reports.
    pub app: String,
    pub instance: Arc<dyn Instance>,
    pub lane: Arc<NamedExecutor>,
    /// Set when other apps have handlers on the same lane.
    pub allowance: Option<Arc<Allowance>>,
    pub compression: compress::CompressionConfig,
    pub in_flight: InFlight,
}

impl Service for Arc<Runner> {
    fn call(&self, exchange: Box<Exchange>) -> LocalBoxFuture<'_, Result<Response>> {
        Box::pin(self.run(exchange))
    }

    fn has_route(&self, path: &str) -> bool {
        self.instance.has_route(path)
    }
}

impl Runner {
    async fn run(self: &Arc<Self>, mut exchange: Box<Exchange>) -> Result<Response> {
        if exchange.path_in_app().is_empty() {
            return Ok(add_slash(&exchange.head, &exchange.path));
        }
        let (connection, write_timeout) = (exchange.connection.clone(), exchange.write_timeout);
        let (lane, link) = (&*self.lane, &*connection);
        let mut clearance = Clearance::new(lane, self.allowance.as_ref(), link);
        let body = match exchange.body.take() {
            Some(upload) => Box::pin(receive(upload, &mut clearance, lane, link)).await?,
            None => RequestBody::default(),
        };
        let encoding = self.compression.negotiate(&mut exchange.head.headers);
        let is_direct = lane.dispatch() == Dispatcher::Direct
            && body.is_complete()
            && encoding == Negotiated::default();
        let request = Box::new(Request::from_parts(
            exchange.head,
            exchange.path,
            exchange.context_length,
            exchange.peer,
            body,
        ));
        let mut next = match is_direct {
            true => Step::Answered(self.handle_here(request)),
            false => Step::Wanted(Work::Handle(request, encoding)),
        };
        loop {
            let work = match next {
                Step::Wanted(work) => work,
                Step::Answered(Answer::Reply(reply)) => return Ok(reply),
                Step::Answered(Answer::Live(opening)) => {
                    return Ok(opening.begin(connection, self.in_flight.clone()));
                }
                Step::Answered(Answer::Unproduced(unproduced)) => {
                    clearance = Clearance::new(lane, self.allowance.as_ref(), link);
                    if !unproduced.line.0.is_safe() {
                        clearance.stake = Stake::Reply;
                    }
                    Box::pin(clearance.stream(lane, link)).await?;
                    Work::Produce(unproduced)
                }
            };
            clearance.run(lane, link).await?;
            let job = Job::new(self, work, std::mem::take(&mut clearance), write_timeout);
            next = Step::Answered(job.perform(link).await);
        }
    }

    /// Calls the handler on an I/O thread, which a panic must not take down.
    fn handle_here(self: &Arc<Self>, request: Box<Request>) -> Answer {
        let handled =
            catch_unwind(AssertUnwindSafe(|| self.handle(request, Negotiated::default()).0));
        handled.unwrap_or_else(|_| Error::from_status(StatusCode::INTERNAL_SERVER_ERROR).into())
    }

    /// Calls the handler on this thread. A request that is given back holds nothing of the app's.
    pub(super) fn handle(
        self: &Arc<Self>,
        mut request: Box<Request>,
        encoding: Negotiated,
    ) -> (Answer, Option<Box<Request>>) {
        let response =
            self.instance.handle(&mut request).unwrap_or_else(|error| error.to_response());
        request.take_body();
        request.extensions_mut().clear();
        let (head, body) = self.compression.apply(encoding, response).into_parts();
        let answer = match body.into_content() {
            Content::Full(bytes) => {
                return (
                    Answer::Reply(Response::from_parts(head, ResponseBody::Full(bytes))),
                    Some(request),
                );
            }
            Content::Stream(_) if request.method() == Method::HEAD => {
                Answer::Reply(streamer::without_body(head))
            }
            Content::Stream(producer) => {
                let line = (request.method().clone(), request.uri().clone());
                Answer::Unproduced(Box::new(Unproduced {
                    head,
                    producer: Unrun(Some(producer)),
                    line,
                }))
            }
            Content::Public(path) => Answer::Reply(
                PublicFile { path, request: request.into_head(), overlay: head }.into(),
            ),
            Content::Live(live) => Opening::answer(self, &request.into_head(), head, *live)
                .unwrap_or_else(Answer::from),
        };
        (answer, None)
    }
}

/// Where a request stands between trips to the executor. A streamed reply may need a second.
enum Step {
    Wanted(Work),
    Answered(Answer),
}

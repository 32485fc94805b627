//! Takes one app's requests through its handler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use http::{Method, StatusCode, request, response};

use super::clearance::Clearance;
use super::job::{Answer, Job, Work};
use super::live::Opening;
use super::receive::receive;
use super::{Dispatch, Lane, streamer};
use crate::api::{Content, Error, Instance, Request, RequestBody, Result};
use crate::compress::{self, Negotiated};
use crate::exchange::{Allowance, Exchange, Link, Reply, ReplyBody};

/// A running app and the lane that it runs on.
pub struct Runner {
    /// The app's name, for reports.
    pub app: String,
    pub instance: Arc<dyn Instance>,
    pub lane: Arc<Lane>,
    /// Set when other apps have handlers on the same lane.
    pub allowance: Option<Arc<Allowance>>,
    pub compression: compress::Settings,
}

/// What a handler decided.
pub enum Outcome {
    Reply(Reply),
    /// Serve `path` of the app's `public/` folder for `request`, with what `overlay` adds.
    Public {
        path: String,
        request: request::Parts,
        overlay: response::Parts,
    },
    /// A WebSocket or an event stream, to begin on this connection.
    Live(Box<Opening>, Rc<dyn Link>),
}

impl Runner {
    /// Has the app answer. `context_length` is how much of the path names it.
    pub async fn run(
        self: &Arc<Self>,
        exchange: Exchange,
        context_length: usize,
    ) -> Result<Outcome> {
        let Exchange { mut head, path, peer, upload, link: connection, write_timeout } = exchange;
        let (lane, link) = (&*self.lane, &*connection);
        let mut clearance = Clearance::new(lane, self.allowance.as_ref(), link);
        let body = match upload {
            Some(upload) => Box::pin(receive(upload, &mut clearance, lane, link)).await?,
            None => RequestBody::default(),
        };
        let encoding = self.compression.negotiate(&mut head.headers);
        let is_direct = lane.dispatch() == Dispatch::Direct
            && body.is_complete()
            && encoding == Negotiated::default();
        let line = (head.method.clone(), head.uri.clone());
        let request = Request::from_parts(head, path, context_length, peer, body);
        let (mut answer, mut request) = if is_direct {
            let handled = catch_unwind(AssertUnwindSafe(|| self.handle(request, encoding)));
            let (answer, head) =
                handled.map_err(|_| Error::from_status(StatusCode::INTERNAL_SERVER_ERROR))?;
            (answer, Some(head))
        } else {
            clearance.run(lane, link).await?;
            Job::perform(
                self,
                (Work::Handle(request, encoding), clearance),
                line,
                write_timeout,
                link,
            )
            .await
        };
        loop {
            match (answer, request) {
                (Answer::Reply(reply), _) => return Ok(Outcome::Reply(reply)),
                (Answer::Live(opening), _) => {
                    return Ok(Outcome::Live(opening, connection.clone()));
                }
                (Answer::Public(overlay, path), Some(request)) => {
                    return Ok(Outcome::Public { path, request, overlay });
                }
                (Answer::Unproduced(head, producer), Some(asked)) => {
                    let produce = async {
                        let mut clearance = Clearance::new(lane, self.allowance.as_ref(), link);
                        clearance.stream(lane, link).await?;
                        clearance.run(lane, link).await?;
                        let work = (Work::Produce(head, producer), clearance);
                        let line = (asked.method, asked.uri);
                        Ok::<_, Error>(Job::perform(self, work, line, write_timeout, link).await)
                    };
                    (answer, request) = Box::pin(produce).await?;
                }
                (_, None) => unreachable!("only a handled request gives these, and with its head"),
            }
        }
    }

    /// Calls the handler on this thread.
    pub(super) fn handle(
        self: &Arc<Self>,
        mut request: Request,
        encoding: Negotiated,
    ) -> (Answer, request::Parts) {
        let response =
            self.instance.handle(&mut request).unwrap_or_else(|error| error.to_response());
        let request = request.into_head();
        let (head, body) = self.compression.apply(encoding, response).into_parts();
        let answer = match body.into_content() {
            Content::Full(bytes) => Answer::Reply(Reply::from_parts(head, ReplyBody::Full(bytes))),
            Content::Stream(_) if request.method == Method::HEAD => {
                Answer::Reply(streamer::without_body(head))
            }
            Content::Stream(producer) => Answer::Unproduced(head, producer),
            Content::Public(path) => Answer::Public(head, path),
            Content::Live(live) => {
                Opening::answer(self, &request, head, *live).unwrap_or_else(Answer::from)
            }
        };
        (answer, request)
    }
}

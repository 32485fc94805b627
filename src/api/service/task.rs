//! A task on the app's runtime, which takes requests from the container until none is waiting.
//!
//! Quick requests thus share one task. While any waits, another task is on its way for it, so a
//! request that keeps its task holds up no other.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::{Bytes, BytesMut};
use http::header::SET_COOKIE;
use http::{Response, StatusCode};
use tokio::runtime::Handle;
use tokio::task::coop::consume_budget;

use super::request::{BuiltRequest, RequestBuilder};
use super::upgrade::PendingUpgrade;
use super::workers::{self, lock};
use super::{HttpService, RequestContext, Session, response};
use crate::api::abi::{AsyncHost, ForeignBody, ForeignHost, ForeignResponder, ForeignWaker};
use crate::api::abi::{Responder, TakenRequest};
use crate::api::{Error, fault};

/// What an app's tasks share.
pub(super) struct Dispatcher<S> {
    /// `None` once the app has stopped. A service need not be `Sync`.
    pub service: Mutex<Option<S>>,
    pub builder: RequestBuilder,
    pub host: Arc<ForeignHost>,
    pub runtime: Handle,
    pub panicked: AtomicU64,
}

/// How a step of the app's code ended.
enum Ended<T> {
    Returned(T),
    Panicked(Error),
    Cancelled,
}

impl<S: HttpService> Dispatcher<S> {
    pub fn spawn_task(self: &Arc<Self>) {
        self.runtime.spawn(self.clone().run());
    }

    // Spelt out, because an `async fn` that spawns itself cannot be shown to be `Send`.
    #[expect(clippy::manual_async_fn)]
    fn run(self: Arc<Self>) -> impl Future<Output = ()> + Send {
        async move {
            let (mut service, mut is_first) = (None, true);
            let (mut received, mut encoded) = (BytesMut::new(), Vec::new());
            while let Some(TakenRequest { body, responder, needs_task }) =
                self.host.take(is_first, &mut |head| received.extend_from_slice(head))
            {
                is_first = false;
                if needs_task {
                    self.spawn_task();
                    // No other worker can steal the task that was spawned last.
                    if self.host.worker_threads > 1 {
                        self.runtime.spawn(async {});
                    }
                }
                if service.is_none() {
                    service = lock(&self.service).clone();
                }
                let Some(service) = &mut service else { return };
                let head = Some(received.split().freeze());
                self.serve(service, head, body, responder, &mut encoded).await;
                consume_budget().await;
            }
        }
    }

    async fn serve(
        &self,
        service: &mut S,
        mut head: Option<Bytes>,
        body: ForeignBody,
        mut responder: ForeignResponder,
        encoded: &mut Vec<u8>,
    ) {
        let (mut context, mut upgrade) = (None, None);
        let built = self.builder.build(head.as_ref().expect("it is only lent in a poll"), body);
        let ended = {
            let call = pin!(Some(async {
                let BuiltRequest { mut request, context: own, tunnel } = built?;
                context = Some(own);
                if let Some(tunnel) = tunnel {
                    let (pending, on_upgrade) = Box::pin(PendingUpgrade::new(tunnel)).await;
                    upgrade = Some(Box::new(pending));
                    on_upgrade.map(|on_upgrade| request.extensions_mut().insert(on_upgrade));
                }
                service.serve(request).await
            }));
            let is_wanted = |cx: &mut Context<'_>| {
                responder.poll_ready(ForeignWaker::new(cx.waker())) != Poll::Ready(false)
            };
            self.supervise(&mut head, call, is_wanted).await
        };
        let has_returned = matches!(ended, Ended::Returned(_));
        let mut response = match ended {
            Ended::Returned(Ok(response)) => Some(response),
            Ended::Returned(Err(error)) | Ended::Panicked(error) => Some(failed(&mut head, error)),
            Ended::Cancelled => None,
        };
        if let Some(context) = &context
            && let Some(session) = context.take_session()
        {
            Box::pin(close_session(context, session, has_returned, &mut head, &mut response)).await;
        }
        drop(context);
        let Some(response) = response else { return };
        let upgrade = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        let mut parts = Some(response.into_parts());
        let begun = poll_fn(|cx| {
            let parts = parts.take().expect("it is polled once");
            let begin = || Ok(response::begin(&mut responder, parts, encoded, cx));
            Poll::Ready(workers::polling(&mut head, || fault::catch(begin)))
        });
        let error = match (begun.await, upgrade) {
            (Ok(None), _) => return,
            (Ok(Some(_)), Some(upgrade)) => return Box::pin(upgrade.accept(responder)).await,
            (Ok(Some(body)), None) => {
                let mut sending = Box::pin(Some(body.send(&mut responder)));
                match self.supervise(&mut head, sending.as_mut(), |_| true).await {
                    Ended::Returned(Err(error)) | Ended::Panicked(error) => error,
                    Ended::Returned(Ok(())) | Ended::Cancelled => return,
                }
            }
            (Err(error), _) => error,
        };
        failed(&mut head, error);
    }

    /// Polls the app's code until it ends or is no longer wanted, and then drops it.
    fn supervise<F: Future>(
        &self,
        head: &mut Option<Bytes>,
        mut future: Pin<&mut Option<F>>,
        mut is_wanted: impl FnMut(&mut Context<'_>) -> bool,
    ) -> impl Future<Output = Ended<F::Output>> {
        poll_fn(move |cx| {
            workers::polling(head, || {
                let polled = fault::catch(|| {
                    let running = future.as_mut().as_pin_mut().expect("it has not ended");
                    let ended = match running.poll(cx) {
                        Poll::Ready(output) => Ended::Returned(output),
                        Poll::Pending if is_wanted(cx) => return Ok(Poll::Pending),
                        Poll::Pending => Ended::Cancelled,
                    };
                    future.set(None);
                    Ok(Poll::Ready(ended))
                });
                polled.unwrap_or_else(|error| {
                    self.panicked.fetch_add(1, Relaxed);
                    fault::contain("dropping a future", || future.set(None));
                    Poll::Ready(Ended::Panicked(error))
                })
            })
        })
    }
}

/// Logs an error with its request, and gives the response for it.
#[cold]
fn failed(head: &mut Option<Bytes>, error: Error) -> Response<Body> {
    workers::polling(head, || error.into_response())
}

/// Saves the session if the service returned, and brings the client's cookie up to date.
async fn close_session(
    context: &RequestContext,
    session: &Session,
    has_returned: bool,
    head: &mut Option<Bytes>,
    response: &mut Option<Response<Body>>,
) {
    let (closed, cookie) = session.close(has_returned).await;
    let Some(response) = response else { return };
    if let Err(error) = closed {
        *response = failed(head, error);
    }
    let (path, is_secure) = (context.app().context_path(), context.peer().secure);
    if let Some(Ok(cookie)) = cookie.map(|cookie| cookie.into_header(path, is_secure)) {
        response.headers_mut().append(SET_COOKIE, cookie);
    }
}

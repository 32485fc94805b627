//! A task on the app's runtime, which takes requests from the container until none is waiting.
//!
//! Quick requests thus share one task. While any waits, another task is on its way for it, so a
//! request that keeps its task holds up no other.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::SET_COOKIE;
use http::{Response, StatusCode};
use tokio::runtime::Handle;
use tokio::task::coop::consume_budget;

use super::request::RequestBuilder;
use super::response::PendingBody;
use super::upgrade::PendingUpgrade;
use super::workers::{self, lock};
use super::{HttpService, RequestContext, Session, response};
use crate::api::abi::{AsyncHost, ForeignBody, ForeignHost, ForeignResponder, ForeignWaker};
use crate::api::abi::{Responder, TakenRequest};
use crate::api::encoded_head::keep;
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
    pub fn new(
        service: S,
        builder: RequestBuilder,
        host: Arc<ForeignHost>,
        runtime: Handle,
    ) -> Arc<Self> {
        Arc::new(Self { service: Some(service).into(), builder, host, runtime, panicked: 0.into() })
    }

    pub fn spawn_task(self: &Arc<Self>) {
        self.runtime.spawn(self.clone().run());
        // No other worker can steal the task that a worker spawned last.
        if self.host.worker_threads > 1 {
            self.runtime.spawn(async {});
        }
    }

    // Spelt out, because an `async fn` that spawns itself cannot be shown to be `Send`.
    #[expect(clippy::manual_async_fn)]
    fn run(self: Arc<Self>) -> impl Future<Output = ()> + Send {
        async move {
            let (mut service, mut is_first, mut head) = (None, true, None);
            while let Some(TakenRequest { body, responder, needs_task }) =
                self.host.take(is_first, &mut |lent| head = Some(keep(lent)))
            {
                is_first = false;
                if needs_task {
                    self.spawn_task();
                }
                if service.is_none() {
                    service = lock(&self.service).clone();
                }
                self.serve(&mut service, &mut head, body, responder).await;
                head = None;
                consume_budget().await;
            }
        }
    }

    /// A task is copied as it starts and ends, and thousands may be waiting. So this keeps little
    /// across an await, and boxes what few requests need.
    async fn serve(
        &self,
        service: &mut Option<S>,
        head: &mut Option<Bytes>,
        body: ForeignBody,
        mut responder: ForeignResponder,
    ) {
        let (mut context, mut tunnel, mut upgrade) = (None, None, None);
        let built = self.builder.build(head.as_ref().expect("it is only lent in a poll"), body);
        let mut request = Some(built.map(|built| {
            (context, tunnel) = (Some(built.context), built.tunnel);
            built.request
        }));
        if let Some(tunnel) = tunnel {
            let (pending, on_upgrade) = Box::pin(PendingUpgrade::new(tunnel)).await;
            upgrade = Some(Box::new(pending));
            if let (Some(Ok(request)), Some(on_upgrade)) = (&mut request, on_upgrade) {
                request.extensions_mut().insert(on_upgrade);
            }
        }
        let (mut response, has_returned) = {
            let mut serving = pin!(None);
            let call = |cx: &mut Context<'_>, mut serving: Pin<&mut Option<S::Serving>>| {
                if serving.is_none() {
                    let service = service
                        .as_mut()
                        .ok_or_else(|| Error::from_status(StatusCode::SERVICE_UNAVAILABLE))?;
                    ready!(service.poll_ready_to_serve(cx))?;
                    serving.set(request.take().transpose()?.map(|request| service.serve(request)));
                }
                serving.as_pin_mut().expect("it has just been set").poll(cx)
            };
            let is_wanted = |cx: &mut Context<'_>| {
                responder.poll_ready(ForeignWaker::new(cx.waker())) != Poll::Ready(false)
            };
            match self.supervise(head, serving.as_mut(), call, is_wanted).await {
                Ended::Returned(Ok(response)) => (Some(response), true),
                ended => {
                    // It may be broken, or hold a permit for the call that it never got.
                    fault::contain("dropping the service", || *service = None);
                    match ended {
                        Ended::Returned(Err(error)) => (Some(failed(head, error)), true),
                        Ended::Panicked(error) => (Some(failed(head, error)), false),
                        _ => (None, false),
                    }
                }
            }
        };
        if let Some(context) = &context
            && let Some(session) = context.take_session()
        {
            Box::pin(close_session(context, session, has_returned, head, &mut response)).await;
        }
        let route = context.and_then(|context| context.route().get());
        let Some(status) = response.as_ref().map(Response::status) else { return };
        let begun = poll_fn(|cx| {
            let response = response.take().expect("it is polled once");
            let begin = || Ok(response::begin(&mut responder, response, route, cx));
            Poll::Ready(workers::polling(head, || fault::catch(begin)))
        });
        match (begun.await, upgrade.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS)) {
            (Ok(None), _) => {}
            (Ok(Some(_)), Some(upgrade)) => Box::pin(upgrade.accept(responder)).await,
            (Ok(Some(body)), None) => Box::pin(self.send_body(head, *body, responder)).await,
            (Err(error), _) => _ = failed(head, error),
        }
    }

    async fn send_body(
        &self,
        head: &mut Option<Bytes>,
        body: PendingBody,
        mut responder: ForeignResponder,
    ) {
        let sending = pin!(Some(body.send(&mut responder)));
        let poll = |cx: &mut Context<'_>, sending: Pin<&mut Option<_>>| {
            Future::poll(sending.as_pin_mut().expect("it has not ended"), cx)
        };
        if let Ended::Returned(Err(error)) | Ended::Panicked(error) =
            self.supervise(head, sending, poll, |_| true).await
        {
            failed(head, error);
        }
    }

    /// Polls the app's code until it ends or is no longer wanted, and then drops it.
    fn supervise<F: Future>(
        &self,
        head: &mut Option<Bytes>,
        mut future: Pin<&mut Option<F>>,
        mut poll: impl FnMut(&mut Context<'_>, Pin<&mut Option<F>>) -> Poll<F::Output>,
        mut is_wanted: impl FnMut(&mut Context<'_>) -> bool,
    ) -> impl Future<Output = Ended<F::Output>> {
        poll_fn(move |cx| {
            workers::polling(head, || {
                let polled = fault::catch(|| {
                    let ended = match poll(cx, future.as_mut()) {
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

//! One request, from hyper to the mapper and back.
//!
//! The container owns a response's framing: its length, whether it has a body, and the close.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::LocalBoxFuture;
use http::header::{ALLOW, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, StatusCode, Version, response};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::connection::{Connection, LastSent};
use super::validation;
use crate::api::{Error, Result};
use crate::exchange::headers::{declared_length, has_token};
use crate::exchange::{
    BodyProgress, Exchange, IncomingBody, Response, ResponseBody, error_response,
};
use crate::telemetry::RequestRecord;

pub(super) struct HyperService(pub Rc<Connection>);

impl hyper::service::Service<Request<Incoming>> for HyperService {
    type Response = http::Response<OutgoingBody>;
    type Error = Infallible;
    type Future = LocalBoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (mut request, exchange) = ActiveRequest::begin(&self.0, request);
        Box::pin(async move {
            let response = match exchange {
                Ok(Some(exchange)) => {
                    request.connection.state().mapper.dispatch(exchange, &mut request.record).await
                }
                Ok(None) => server_options(),
                Err(error) => request.refuse(&error),
            };
            Ok(request.respond(response))
        })
    }
}

/// A request from its head to its response's last byte. Dropping it logs and counts it.
struct ActiveRequest {
    connection: Rc<Connection>,
    record: RequestRecord,
    version: Version,
    is_head: bool,
    body: Option<BodyProgress>,
}

impl ActiveRequest {
    /// Also gives the exchange for the mapper, or `None` for `OPTIONS *`.
    fn begin(
        connection: &Rc<Connection>,
        request: Request<Incoming>,
    ) -> (Self, Result<Option<Box<Exchange>>>) {
        let (mut head, incoming) = request.into_parts();
        let (settings, mut peer) = (connection.settings(), connection.peer.borrow().clone());
        let host = validation::resolve_host(&mut head, &mut peer, &settings.real_ip);
        connection.begin_request();
        let mut request = Self {
            record: connection.state().telemetry.begin(&head, &peer, &connection.info),
            connection: connection.clone(),
            version: head.version,
            is_head: head.method == Method::HEAD,
            body: None,
        };
        let mut body = None;
        let path = host.and_then(|()| {
            let awaits_continue = validation::awaits_continue(&head)?;
            if !incoming.is_end_stream() {
                let incoming = IncomingBody::new(incoming, awaits_continue, settings.body_timeout);
                request.body = Some(incoming.progress.clone());
                body = Some(Box::new(incoming));
            }
            validation::check_headers(&mut head, body.is_some(), &settings)?;
            validation::path(&head, settings.encoded_slash)
        });
        let exchange = match path {
            // Allocating first lets the compiler build it in place, and not copy it from the stack.
            Ok(Some(path)) => Ok(Some(Box::write(
                Box::new_uninit(),
                Exchange {
                    head,
                    path,
                    peer,
                    context_length: 0,
                    body,
                    connection: connection.clone(),
                    write_timeout: settings.write_timeout,
                    guards: None,
                },
            ))),
            other => other.map(|_| None),
        };
        (request, exchange)
    }

    /// A client that gets the protocol wrong is not trusted with the rest of the connection.
    fn refuse(&self, error: &Error) -> Response {
        let mut response = error_response(error);
        if self.connection.is_http1() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn respond(mut self, response: Response) -> http::Response<OutgoingBody> {
        let (mut head, mut body) = response.into_parts();
        let connection = &*self.connection;
        connection.is_pipelining.set(false);
        let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS
            && connection.is_http1()
            && connection.next_protocol.borrow().is_some();
        if head.status.is_informational() && !is_upgrade {
            tracing::error!("a handler answered {}, which is not a final status", head.status);
            (head, body) =
                error_response(&Error::from_status(StatusCode::INTERNAL_SERVER_ERROR)).into_parts();
        }
        // Most responses have none of these, and one pass costs less than three look-ups.
        let has_framing = head
            .headers
            .keys()
            .any(|name| matches!(*name, CONTENT_LENGTH | TRANSFER_ENCODING | CONNECTION));
        if has_framing || self.is_head || has_no_body(head.status) {
            set_length(&mut head, &mut body, self.is_head);
        }
        if !is_upgrade {
            connection.next_protocol.take();
        }
        if connection.is_http1() && !is_upgrade {
            let is_close_delimited =
                self.version == Version::HTTP_10 && body.size_hint().exact().is_none();
            connection.is_close_delimited.set(is_close_delimited);
            // The writer of a streamed response may yet read the rest of the request's body.
            let is_body_abandoned = matches!(body, ResponseBody::Full(_))
                && self.body.as_ref().is_some_and(|body| !body.leaves_connection_usable());
            if is_body_abandoned
                || is_close_delimited
                || connection.should_close()
                || (has_framing && has_token(&head.headers, CONNECTION, "close"))
            {
                // hyper adds `keep-alive` for an HTTP/1.0 client unless the response is 1.0 too.
                head.version = self.version;
                head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
                connection.needs_linger.set(true);
            }
        }
        self.record.set_response(&head);
        if body.is_end_stream() {
            self.record.set_complete();
        }
        let body = OutgoingBody { body, request: self, last_sent: Weak::new() };
        http::Response::from_parts(head, body)
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.connection.end_request(self.body.take());
    }
}

/// The answer to `OPTIONS *`.
fn server_options() -> Response {
    let mut response = Response::default();
    let methods = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS");
    response.headers_mut().insert(ALLOW, methods);
    response
}

fn has_no_body(status: StatusCode) -> bool {
    matches!(status.as_u16(), 100..200 | 204 | 205 | 304)
}

/// Leaves hyper to frame the response by its body alone. HEAD gets the length that GET would have.
fn set_length(head: &mut response::Parts, body: &mut ResponseBody, is_head: bool) {
    let mut length = None;
    if has_no_body(head.status) {
        *body = ResponseBody::default();
    } else if is_head {
        length = match std::mem::take(body).size_hint().exact() {
            // A handler may answer HEAD with just the length.
            Some(0) => declared_length(&head.headers).or(Some(0)),
            actual => actual,
        };
    }
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.remove(CONTENT_LENGTH);
    if let Some(length) = length {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
}

/// A response's body, counted as hyper takes it.
pub(super) struct OutgoingBody {
    body: ResponseBody,
    request: ActiveRequest,
    last_sent: Weak<LastSent>,
}

impl Body for OutgoingBody {
    type Data = TrackedBytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<TrackedBytes>>>> {
        let Self { body, request, last_sent } = self.get_mut();
        let ActiveRequest { connection, record, .. } = request;
        let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)?) else {
            record.set_complete();
            return Poll::Ready(None);
        };
        record.add_bytes_sent(frame.data_ref().map_or(0, Bytes::len));
        // hyper does not poll again after any of these.
        if body.is_end_stream() || body.size_hint().exact() == Some(0) || frame.is_trailers() {
            record.set_complete();
        }
        let last_sent = (!connection.is_http1()).then(|| connection.send_progress.track(last_sent));
        Poll::Ready(Some(Ok(frame.map_data(|bytes| TrackedBytes { bytes, last_sent }))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A chunk of a response's body, which records when any of it is sent.
pub(super) struct TrackedBytes {
    pub bytes: Bytes,
    /// `None` on HTTP/1, where the socket shows the progress.
    pub last_sent: Option<Rc<LastSent>>,
}

impl Buf for TrackedBytes {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, amount: usize) {
        self.bytes.advance(amount);
        if let Some(last_sent) = &self.last_sent {
            last_sent.set(Instant::now());
        }
    }
}

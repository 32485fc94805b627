//! One request, from hyper to the dispatcher and back.

use std::convert::Infallible;
use std::io;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::connection::Connection;
use super::send_progress::{Flow, Piece};
use super::{framing, validation};
use crate::api::{Error, Peer, Result};
use crate::exchange::{
    BodyProgress, Exchange, IncomingBody, Response, ResponseBody, error_response,
};
use crate::telemetry::RequestRecord;

pub(super) struct Service(pub Rc<Connection>);

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = http::Response<Outgoing>;
    type Error = Infallible;
    // Boxed, so that an idle connection does not carry the room for a request.
    type Future = LocalBoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (mut head, incoming) = request.into_parts();
        let connection = &self.0;
        let mut peer = connection.peer.borrow().clone();
        let host = validation::settle_host(&mut head)
            .and_then(|()| resolve(connection, &mut head, &mut peer));
        let mut turn = Turn::begin(connection, &head, &peer);
        let exchange = host.and_then(|()| admit(&mut turn, head, incoming, peer));
        Box::pin(async move {
            let reply = match exchange {
                Ok(Some(exchange)) => {
                    let dispatcher = &turn.connection.port().services.dispatcher;
                    dispatcher.dispatch(exchange, &mut turn.record).await
                }
                Ok(None) => server_options(),
                Err(error) => turn.refuse(&error),
            };
            Ok(turn.send(reply))
        })
    }
}

/// Lets a trusted proxy say who the client is and which host it asked for.
fn resolve(connection: &Connection, head: &mut Parts, peer: &mut Peer) -> Result<()> {
    if connection.rules.borrow().settings.proxied.resolve(head, peer) {
        validation::check_host_header(&head.headers)?;
    }
    Ok(())
}

fn admit(
    turn: &mut Turn,
    mut head: Parts,
    incoming: Incoming,
    peer: Peer,
) -> Result<Option<Box<Exchange>>> {
    let settings = &turn.connection.rules.borrow().settings;
    let awaits_continue = validation::awaits_continue(&head)?;
    let upload = (!incoming.is_end_stream())
        .then(|| Box::new(IncomingBody::new(incoming, awaits_continue, settings.body_timeout)));
    turn.upload = upload.as_ref().map(|upload| upload.progress());
    if head.version == Version::HTTP_2 {
        validation::settle_http2_headers(
            &mut head.headers,
            settings.max_headers.map(NonZeroUsize::get),
        )?;
    } else if upload.is_some() {
        validation::check_codings(&head.headers)?;
    }
    let path = validation::target(&head, settings.encoded_slash)?;
    Ok(path.map(|path| {
        Box::new(Exchange {
            head,
            path,
            peer,
            context_length: 0,
            body: upload,
            connection: turn.connection.clone(),
            write_timeout: settings.write_timeout,
            guards: None,
        })
    }))
}

fn server_options() -> Response {
    let mut reply = Response::default();
    let methods = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS");
    reply.headers_mut().insert(ALLOW, methods);
    reply
}

/// One request's stay on its connection. Dropping it, at whatever point, logs and counts it.
struct Turn {
    connection: Rc<Connection>,
    record: RequestRecord,
    version: Version,
    is_head: bool,
    upload: Option<BodyProgress>,
}

impl Turn {
    fn begin(connection: &Rc<Connection>, head: &Parts, peer: &Peer) -> Self {
        connection.begun.update(|begun| begun.saturating_add(1));
        connection.active.update(|active| active + 1);
        connection.is_pipelining.set(connection.is_http1() && connection.socket.is_holding());
        Self {
            record: connection.port().services.telemetry.begin(head, peer, &connection.facts),
            connection: connection.clone(),
            version: head.version,
            is_head: head.method == Method::HEAD,
            upload: None,
        }
    }

    /// A client that gets the protocol wrong is not trusted with the rest of the connection.
    fn refuse(&self, error: &Error) -> Response {
        let mut reply = error_response(error);
        if self.connection.is_http1() {
            framing::close_after(&mut reply, self.version);
        }
        reply
    }

    fn send(mut self, mut reply: Response) -> http::Response<Outgoing> {
        let connection = &self.connection;
        connection.is_pipelining.set(false);
        let has_protocol = connection.is_http1() && connection.next_protocol.borrow().is_some();
        if framing::is_interim(reply.status(), has_protocol) {
            tracing::error!("a handler answered {}, which is not a final status", reply.status());
            reply = error_response(&Error::from_status(StatusCode::INTERNAL_SERVER_ERROR));
        }
        framing::settle_length(&mut reply, self.is_head);
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            connection.next_protocol.take();
            if connection.is_http1() {
                self.settle_keep_alive(&mut reply);
            }
        }
        let (head, body) = reply.into_parts();
        self.record.set_response(&head);
        if body.is_end_stream() {
            self.record.set_complete();
        }
        http::Response::from_parts(
            head,
            Outgoing { unsent: body.size_hint().exact(), body, turn: self, flow: Weak::new() },
        )
    }

    fn settle_keep_alive(&self, reply: &mut Response) {
        let connection = &self.connection;
        let is_unread =
            self.upload.as_ref().is_some_and(|upload| !upload.leaves_connection_usable());
        let is_close_delimited =
            self.version == Version::HTTP_10 && reply.body().size_hint().exact().is_none();
        connection.is_close_delimited.set(is_close_delimited);
        // A streamed reply may yet read the rest of the body.
        let is_abandoned = is_unread && matches!(reply.body(), ResponseBody::Full(_));
        if is_abandoned
            || is_close_delimited
            || connection.is_spent()
            || framing::asks_to_close(reply)
        {
            framing::close_after(reply, self.version);
            connection.needs_linger.set(true);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let connection = &self.connection;
        connection.active.update(|active| active - 1);
        connection.socket.forget_input();
        if let Some(unread) = self.upload.take().filter(|upload| !upload.is_finished()) {
            connection.needs_linger.set(true);
            connection.discarding.replace(Some(unread));
        }
    }
}

/// A reply's body, counted as hyper takes it.
pub(super) struct Outgoing {
    body: ResponseBody,
    /// hyper stops polling at a known length, so the end is found by counting.
    unsent: Option<u64>,
    turn: Turn,
    flow: Weak<Flow>,
}

impl Body for Outgoing {
    type Data = Piece;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Piece>>>> {
        let Self { body, unsent, turn, flow } = self.get_mut();
        let polled = Pin::new(&mut *body).poll_frame(cx);
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                let length = frame.data_ref().map_or(0, Bytes::len);
                turn.record.add_bytes_sent(length);
                *unsent = unsent.map(|unsent| unsent.saturating_sub(length as u64));
                if *unsent == Some(0) || body.is_end_stream() || frame.is_trailers() {
                    turn.record.set_complete();
                }
            }
            Poll::Ready(None) => turn.record.set_complete(),
            Poll::Ready(Some(Err(_))) | Poll::Pending => {}
        }
        let connection = &turn.connection;
        let follow = |bytes: Bytes| match connection.is_http1() {
            true => bytes.into(),
            false => connection.flows.follow(bytes, flow),
        };
        polled.map_ok(|frame| frame.map_data(follow))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

//! Keeps a WebSocket or an event stream open after its handler has returned.
//!
//! ```text
//! client --> socket, decoder --> courier --> the app's callbacks, on its executor
//! client <-- socket or events <-- outbox <-- the app's senders, on any thread
//! ```
//!
//! Both directions are bounded: reading pauses while the courier holds messages, and a full outbox
//! closes the connection. Between callbacks, a connection is only a task on its I/O thread.

mod closer;
mod courier;
mod decoder;
mod events;
mod outbox;
mod socket;

use std::rc::Rc;
use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_LENGTH, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use http::{HeaderValue, Method, StatusCode, request, response};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use self::courier::Courier;
use super::job::Answer;
use super::{Runner, streamer};
use crate::api::{Error, LiveConnection, Result};
use crate::exchange::{ConnectionHandle, InFlight, Response, ResponseBody};

/// A live connection on its way to the I/O thread. It may be dropped on any thread.
pub struct Opening {
    head: response::Parts,
    courier: Courier,
}

impl Opening {
    /// Takes over what a handler accepted. Call it on the handler's thread.
    pub(super) fn answer(
        runner: &Arc<Runner>,
        request: &request::Parts,
        mut head: response::Parts,
        live: LiveConnection,
    ) -> Result<Answer> {
        head.headers.remove(CONTENT_LENGTH);
        if live.limits.is_websocket {
            // A filter may have changed the status.
            let is_upgrade = head.status == StatusCode::SWITCHING_PROTOCOLS;
            let Some(key) = request.headers.get(SEC_WEBSOCKET_KEY).filter(|_| is_upgrade) else {
                return Ok(Answer::Reply(Response::from_parts(head, ResponseBody::default())));
            };
            head.headers
                .insert(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()).try_into()?);
            head.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
            head.headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        } else if request.method == Method::HEAD {
            return Ok(Answer::Reply(streamer::without_body(head)));
        }
        let closer = closer::runtime().map_err(|error| {
            tracing::error!(
                "{}: cannot start the thread for live connections: {error}",
                runner.app
            );
            Error::from_status(StatusCode::SERVICE_UNAVAILABLE)
        })?;
        Ok(Answer::Live(Box::new(Self { head, courier: Courier::new(runner, live, closer) })))
    }

    /// Gives the reply, and has the connection follow it. Call it on the I/O thread.
    pub fn begin(self, link: Rc<dyn ConnectionHandle>, in_flight: InFlight) -> Response {
        let Self { head, courier } = self;
        if !courier.outbox().limits.is_websocket {
            return Response::from_parts(head, events::begin(courier, link, in_flight));
        }
        link.upgrade(Box::new(|tunnel| Box::pin(socket::serve(tunnel, courier, in_flight))));
        Response::from_parts(head, ResponseBody::default())
    }
}

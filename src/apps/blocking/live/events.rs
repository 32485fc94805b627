//! One event stream on its I/O thread.
//!
//! The body only hands out the outbox's bytes, and is not polled while the client is behind. So a
//! task beside it does the rest: the callbacks, the heartbeats and the drain.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::sleep;

use super::callbacks::CallbackDispatcher;
use super::outbox::Outbox;
use crate::exchange::{ConnectionHandle, InFlight, ResponseBody};

/// A comment, which clients ignore.
const HEARTBEAT: &[u8] = b":\n\n";
/// Enough for most clients that have gone to answer a heartbeat with a reset.
const ROUND_TRIP: Duration = Duration::from_millis(250);

pub(super) fn open(
    mut callbacks: CallbackDispatcher,
    connection: Rc<dyn ConnectionHandle>,
    in_flight: InFlight,
) -> ResponseBody {
    callbacks.open();
    let outbox = callbacks.outbox().clone();
    let body = ResponseBody::stream(Events(outbox.clone()));
    tokio::task::spawn_local(async move {
        let closed = poll_fn(|cx| {
            let _ = callbacks.poll(cx, false);
            outbox.poll_closed(cx)
        });
        tokio::select! {
            biased;
            () = closed => {}
            () = in_flight.draining() => outbox.going_away(),
            () = send_heartbeats(&outbox, &*connection) => {}
        }
        // A shutdown stops the executors once the connections have gone, so this goes first.
        drop(callbacks);
    });
    body
}

/// Sends heartbeats for ever. A write is what tells a departed client from a half-closed one, so
/// the end of its input brings two forward.
async fn send_heartbeats(outbox: &Outbox, connection: &dyn ConnectionHandle) {
    let interval = Duration::from_millis(outbox.limits.heartbeat_ms.into());
    let mut has_input_ended = false;
    loop {
        let ended =
            poll_fn(
                |cx| {
                    if has_input_ended { Poll::Pending } else { connection.poll_input_ended(cx) }
                },
            );
        if tokio::time::timeout(interval, ended).await.is_ok() {
            has_input_ended = true;
            outbox.send_control(HEARTBEAT);
            Box::pin(sleep(ROUND_TRIP)).await;
        }
        outbox.send_control(HEARTBEAT);
    }
}

struct Events(Arc<Outbox>);

impl Body for Events {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut bytes = Bytes::new();
        let taken = self.0.poll_take(cx, &mut bytes);
        taken.map(|has_more| has_more.then(|| Ok(Frame::data(bytes))))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

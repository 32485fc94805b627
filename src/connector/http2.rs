//! HTTP/2 on one connection.
//!
//! It uses h2 without hyper, which can neither send `100 Continue` nor reset a stalled stream.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};

use h2::server::Builder;

use super::connection::{Connection, Stage};
use super::http2_stream;
use super::memory::STREAM_WINDOW;
use super::timeouts::{Timeout, close, with_timeouts};
use crate::exchange::Duplex;

pub(super) async fn serve(connection: &Rc<Connection>, stream: impl Duplex + 'static) {
    connection.stage.set(Stage::Http2);
    let handshake = builder(connection).handshake(stream);
    let Ok(Ok(mut http)) = Box::pin(with_timeouts(connection, handshake)).await else {
        return close(connection, true).await;
    };
    let mut is_idle = false;
    loop {
        let serving = poll_fn(|cx| {
            loop {
                if connection.stage.get() == Stage::Http2 && (is_idle || connection.should_close())
                {
                    connection.stage.set(Stage::GoingAway);
                    http.graceful_shutdown();
                }
                let Some(Ok((request, reply))) = ready!(http.poll_accept(cx)) else {
                    return Poll::Ready(());
                };
                http2_stream::spawn(connection, request, reply);
            }
        });
        match with_timeouts(connection, serving).await {
            Err(Timeout::Idle) if connection.stage.get() == Stage::Http2 => is_idle = true,
            // It has yet to come to the GOAWAY.
            Err(Timeout::Idle) if connection.is_catching_up() => {}
            Err(Timeout::Abort) => return connection.abort(),
            _ => break,
        }
    }
    // This ends any streams that are left.
    drop(http);
    close(connection, true).await;
}

fn builder(connection: &Connection) -> Builder {
    let settings = connection.settings();
    let mut builder = Builder::new();
    builder
        .max_concurrent_streams(settings.http2_streams)
        // A browser that leaves a page cancels all its requests, perhaps in the packet that made them.
        .max_pending_accept_reset_streams(settings.http2_streams as usize)
        .max_header_list_size(settings.max_head_size as u32)
        .initial_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that uploads waiting for a thread hold up no other.
        .initial_connection_window_size(STREAM_WINDOW * settings.http2_streams);
    builder
}

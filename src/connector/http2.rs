//! HTTP/2 on one connection.

use std::pin::Pin;
use std::rc::Rc;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;

use super::connection::{Connection, Stage};
use super::http1::close;
use super::service::Service;
use super::timeouts::{Expiry, watch_polling};
use crate::exchange::Duplex;

/// How much of one request's body may arrive before anything reads it.
const STREAM_WINDOW: u32 = 256 << 10;

/// Streams run beside their connection, on its I/O thread.
#[derive(Clone)]
struct SameThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for SameThread {
    fn execute(&self, stream: F) {
        tokio::task::spawn_local(stream);
    }
}

pub(super) async fn serve(connection: &Rc<Connection>, stream: impl Duplex + 'static) {
    connection.stage.set(Stage::Http2);
    let service = Service(connection.clone());
    let mut http = builder(connection).serve_connection(TokioIo::new(stream), service);
    let mut is_idle = false;
    loop {
        let ending = watch_polling(connection, |cx| {
            if connection.stage.get() == Stage::Http2 && (is_idle || connection.is_spent()) {
                connection.stage.set(Stage::GoingAway);
                Pin::new(&mut http).graceful_shutdown();
            }
            Pin::new(&mut http).poll(cx)
        });
        match ending.await {
            Err(Expiry::Idle) if connection.stage.get() == Stage::Http2 => is_idle = true,
            Err(Expiry::Cut) => return connection.socket.reset_on_close(),
            _ => return close(connection, connection.socket.clone(), true).await,
        }
    }
}

fn builder(connection: &Connection) -> Builder<SameThread> {
    let settings = &connection.rules.borrow().settings;
    let mut builder = Builder::new(SameThread);
    builder
        .max_concurrent_streams(settings.http2_streams)
        .max_header_list_size(settings.max_head_size as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that uploads waiting for a thread hold up no other.
        .initial_connection_window_size(STREAM_WINDOW * settings.http2_streams);
    builder
}

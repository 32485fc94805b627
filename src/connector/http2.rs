//! HTTP/2 on one connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;

use super::connection::{Connection, Stage};
use super::service::HyperService;
use super::timeouts::{Timeout, close, with_timeouts};
use crate::exchange::Duplex;

/// How much of one request's body may arrive before anything reads it.
const STREAM_WINDOW: u32 = 256 << 10;

/// Streams run beside their connection, on its I/O thread.
#[derive(Clone)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, stream: F) {
        tokio::task::spawn_local(stream);
    }
}

pub(super) async fn serve(connection: &Rc<Connection>, stream: impl Duplex + 'static) {
    connection.stage.set(Stage::Http2);
    let service = HyperService(connection.clone());
    let mut http = builder(connection).serve_connection(TokioIo::new(stream), service);
    let mut is_idle = false;
    loop {
        let serving = poll_fn(|cx| {
            if connection.stage.get() == Stage::Http2 && (is_idle || connection.should_close()) {
                connection.stage.set(Stage::GoingAway);
                Pin::new(&mut http).graceful_shutdown();
            }
            Pin::new(&mut http).poll(cx)
        });
        match with_timeouts(connection, serving).await {
            Err(Timeout::Idle) if connection.stage.get() == Stage::Http2 => is_idle = true,
            Err(Timeout::Abort) => return connection.socket.stream().reset_on_close(),
            _ => return close(connection, true).await,
        }
    }
}

fn builder(connection: &Connection) -> Builder<LocalExecutor> {
    let settings = connection.settings();
    let mut builder = Builder::new(LocalExecutor);
    builder
        .max_concurrent_streams(settings.http2_streams)
        .max_header_list_size(settings.max_head_size as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that uploads waiting for a thread hold up no other.
        .initial_connection_window_size(STREAM_WINDOW * settings.http2_streams);
    builder
}

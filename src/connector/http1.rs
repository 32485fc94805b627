//! HTTP/1 on one connection, and what follows it: an upgrade, HTTP/2, or a careful close.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::StatusCode;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::config::READ_BUFFER;
use super::connection::{Connection, Stage};
use super::http2;
use super::service::Service;
use super::timeouts::{Expiry, watch, watch_polling};
use crate::exchange::{Duplex, Tunnel};

/// How long to go on reading after our close, so that the client can take in the last reply.
const LINGER: Duration = Duration::from_secs(2);

type Ending = Result<hyper::Result<()>, Expiry>;

pub(super) async fn serve<S: Duplex + 'static>(
    connection: &Rc<Connection>,
    stream: S,
    is_tls: bool,
) {
    connection.stage.set(Stage::Http1);
    let service = Service(connection.clone());
    let mut http = builder(connection).serve_connection(TokioIo::new(stream), service);
    let ending = watch_polling(connection, |cx| http.poll_without_shutdown(cx)).await;
    let parts = http.into_parts();
    Box::pin(finish(connection, parts.io.into_inner(), parts.read_buf, ending, is_tls)).await;
}

fn builder(connection: &Connection) -> Builder {
    let settings = &connection.rules.borrow().settings;
    let mut builder = Builder::new();
    builder
        // The watchdog times the head, apart from the idle time before it.
        .header_read_timeout(None)
        .half_close(true)
        .max_buf_size(READ_BUFFER)
        .max_header_size(settings.max_head_size)
        .title_case_headers(settings.title_case_headers);
    if let Some(limit) = settings.max_headers {
        builder.max_headers(limit.get());
    }
    builder
}

async fn finish<S: Duplex + 'static>(
    connection: &Rc<Connection>,
    mut stream: S,
    unread: Bytes,
    ending: Ending,
    is_tls: bool,
) {
    match ending {
        Ok(Ok(())) => {
            if let Some(protocol) = connection.next_protocol.take() {
                connection.stage.set(Stage::Tunnel);
                // Copied, so that hyper's whole buffer is not kept for the life of the tunnel.
                let early = Bytes::copy_from_slice(&{ unread });
                let tunnel = protocol(Tunnel { stream: Box::new(stream), early });
                if watch(connection, tunnel).await.is_ok() {
                    Box::pin(close(connection, connection.socket.clone(), false)).await;
                }
                return;
            }
            connection.needs_linger.update(|needed| needed || !unread.is_empty());
        }
        Ok(Err(error)) if error.is_parse_version_h2() => {
            if !is_tls && connection.begun.get() == 0 && connection.rules.borrow().settings.http2 {
                connection.socket.unread(unread);
                Box::pin(http2::serve(connection, stream)).await;
            }
            return;
        }
        // hyper has written the refusal itself.
        Ok(Err(error)) if error.is_parse() => {
            connection.record_malformed(match error.is_parse_too_large() {
                true => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                false => StatusCode::BAD_REQUEST,
            });
            connection.needs_linger.set(true);
        }
        Ok(Err(_)) if connection.is_close_delimited.get() => {
            return connection.socket.reset_on_close();
        }
        Err(Expiry::Head) if !unread.is_empty() => {
            return Box::pin(refuse(connection, stream, StatusCode::REQUEST_TIMEOUT)).await;
        }
        Err(Expiry::Cut) => return connection.socket.reset_on_close(),
        Ok(Err(_)) | Err(Expiry::Idle | Expiry::Head) => {}
    }
    if is_tls {
        connection.stage.set(Stage::Closing);
        if !matches!(Box::pin(watch(connection, stream.shutdown())).await, Ok(Ok(()))) {
            return;
        }
    }
    Box::pin(close(connection, connection.socket.clone(), connection.needs_linger.get())).await;
}

/// Answers without hyper, where there is no request for it to answer, and closes.
pub(super) async fn refuse(connection: &Connection, mut stream: impl Duplex, status: StatusCode) {
    connection.record_malformed(status);
    connection.stage.set(Stage::Closing);
    let date = httpdate::fmt_http_date(SystemTime::now());
    let retry = if status.is_server_error() { "retry-after: 1\r\n" } else { "" };
    let reply = format!(
        "HTTP/1.1 {status}\r\ndate: {date}\r\n{retry}content-length: 0\r\nconnection: close\r\n\r\n"
    );
    let send = async {
        stream.write_all(reply.as_bytes()).await?;
        stream.shutdown().await
    };
    if let Ok(Ok(())) = watch(connection, send).await {
        close(connection, connection.socket.clone(), true).await;
    }
}

/// Sends what is held. With `linger`, also waits briefly for the client to close first: closing
/// over unread input sends a reset, which can destroy a reply that the client has yet to read.
pub(super) async fn close(
    connection: &Connection,
    mut socket: super::socket::Socket,
    linger: bool,
) {
    connection.stage.set(Stage::Closing);
    let closing = async {
        if linger || socket.is_holding() {
            socket.shutdown().await?;
        }
        if linger {
            let discard = async { tokio::io::copy(&mut socket, &mut tokio::io::sink()).await };
            tokio::time::timeout(LINGER, discard).await??;
        }
        Ok::<(), std::io::Error>(())
    };
    let _ = watch(connection, closing).await;
}

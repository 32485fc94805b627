//! Ends a connection without losing its last reply.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use tokio::io::{self, AsyncWriteExt};

use super::connection::{Connection, Stage};
use super::timeouts::with_timeouts;
use crate::exchange::Duplex;

/// How long to go on reading after our close, so that the client can read the last reply.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Answers in HTTP/1 where there is no request for hyper to answer, and closes.
pub(super) async fn refuse(
    connection: &Connection,
    mut stream: impl Duplex,
    status: StatusCode,
    text: &str,
) {
    connection.record_malformed(status);
    connection.stage.set(Stage::Closing);
    let (date, length) = (httpdate::fmt_http_date(SystemTime::now()), text.len());
    let retry_after = if status.is_server_error() { "retry-after: 1\r\n" } else { "" };
    let content_type = if text.is_empty() { "" } else { "content-type: text/plain\r\n" };
    let reply = format!(
        "HTTP/1.1 {status}\r\ndate: {date}\r\n{retry_after}{content_type}\
         content-length: {length}\r\nconnection: close\r\n\r\n{text}"
    );
    let send = async {
        stream.write_all(reply.as_bytes()).await?;
        stream.shutdown().await
    };
    if let Ok(Ok(())) = with_timeouts(connection, send).await {
        close(connection, true).await;
    }
}

/// Sends what is buffered. With `linger`, also waits briefly for the client to close first: closing
/// over unread input sends a reset, which can destroy a reply that the client has yet to read.
pub(super) async fn close(connection: &Connection, linger: bool) {
    connection.stage.set(Stage::Closing);
    let mut socket = connection.socket.clone();
    let closing = async {
        if linger || socket.has_buffered() {
            socket.shutdown().await?;
        }
        if linger {
            tokio::time::timeout(LINGER_TIMEOUT, io::copy(&mut socket, &mut io::sink())).await??;
        }
        io::Result::Ok(())
    };
    let _ = with_timeouts(connection, closing).await;
}

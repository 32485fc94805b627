//! The start of a connection: the PROXY header, TLS, and the choice of protocol.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::connection::Connection;
use super::socket::Socket;
use super::state::Seat;
use super::timeouts::watch;
use super::{http1, http2};
use crate::connector::real_ip;
use crate::telemetry::Throttle;

/// A connection on its way from an acceptor to an I/O thread.
pub(super) struct Accepted {
    pub socket: socket2::Socket,
    pub peer: Option<SocketAddr>,
    pub seat: Seat,
    /// It is over the connection limit, and was accepted only to be told so.
    pub is_refused: bool,
}

/// Serves a connection to its end. Rarer paths are boxed to keep every connection's task small.
pub(super) async fn serve(accepted: Accepted) {
    let socket = Socket::new(accepted.socket);
    let connection = Rc::new(Connection::new(socket, accepted.peer, accepted.seat));
    let (tls, expects_proxy_header) = {
        let rules = connection.rules.borrow();
        let tls = rules.identity.as_ref().map(|identity| identity.config());
        (tls, rules.settings.proxied.expects_proxy_header())
    };
    if accepted.is_refused {
        // A TLS handshake is too dear to spend on a refusal.
        if tls.is_none() {
            let status = StatusCode::SERVICE_UNAVAILABLE;
            Box::pin(http1::refuse(&connection, connection.socket.clone(), status)).await;
        }
        return;
    }
    let mut first_byte = None;
    if expects_proxy_header {
        match Box::pin(watch(&connection, read_proxy_header(&connection))).await {
            Ok(Some(following)) => first_byte = following,
            _ => return,
        }
    }
    match tls {
        Some(config) => Box::pin(serve_tls(&connection, config, first_byte)).await,
        None => http1::serve(&connection, connection.socket.clone(), false).await,
    }
}

/// If the header is good, gives the byte after it, if that has come. It is left unread.
async fn read_proxy_header(connection: &Connection) -> Option<Option<u8>> {
    let sender = connection.facts.socket_peer.map(|address| address.ip());
    if !connection.rules.borrow().settings.proxied.trusts(sender) {
        tracing::debug!("closed a connection from {sender:?}, which is not a trusted proxy");
        return None;
    }
    let mut socket = connection.socket.clone();
    let mut received = BytesMut::with_capacity(256);
    let header = loop {
        socket.read_buf(&mut received).await.ok().filter(|&amount| amount > 0)?;
        if let Some(header) = real_ip::parse_header(&received).ok()? {
            break header;
        }
    };
    let following = received.get(header.length).copied();
    socket.unread(received.split_off(header.length).freeze());
    socket.forget_input();
    if header.source.is_some() {
        connection.peer.borrow_mut().address = header.source;
    }
    Some(following)
}

/// The next byte, which is left unread.
async fn peek(mut socket: Socket) -> io::Result<u8> {
    let byte = socket.read_u8().await?;
    socket.unread(Bytes::copy_from_slice(&[byte]));
    Ok(byte)
}

fn log_failed_handshake(connection: &Connection, cause: &dyn std::fmt::Display) {
    static THROTTLE: Throttle = Throttle::new(Duration::from_secs(1));
    let address = connection.peer.borrow().address;
    let client = address.map_or("a Unix socket".into(), |address| address.to_string());
    if THROTTLE.allow() {
        tracing::info!("TLS handshake with {client} failed: {cause}");
    } else {
        tracing::debug!("TLS handshake with {client} failed: {cause}");
    }
}

async fn refuse_plain_http(connection: &Connection) {
    const TEXT: &str = "This port speaks TLS: use https:// in the address.\n";
    log_failed_handshake(connection, &"the client sent plain HTTP");
    connection.record_malformed(StatusCode::BAD_REQUEST);
    let (date, length) = (httpdate::fmt_http_date(SystemTime::now()), TEXT.len());
    let reply = format!(
        "HTTP/1.1 400 Bad Request\r\ndate: {date}\r\ncontent-type: text/plain\r\n\
         content-length: {length}\r\nconnection: close\r\n\r\n{TEXT}"
    );
    let mut socket = connection.socket.clone();
    if let Ok(Ok(())) = watch(connection, socket.write_all(reply.as_bytes())).await {
        http1::close(connection, socket, true).await;
    }
}

async fn serve_tls(
    connection: &Rc<Connection>,
    config: Arc<rustls::ServerConfig>,
    first_byte: Option<u8>,
) {
    let first_byte = match first_byte {
        Some(byte) => byte,
        None => match watch(connection, peek(connection.socket.clone())).await {
            Ok(Ok(byte)) => byte,
            // A health check that connects and leaves has not failed.
            _ => return,
        },
    };
    // A method starts with a capital letter, and no TLS record does.
    if first_byte.is_ascii_uppercase() {
        return Box::pin(refuse_plain_http(connection)).await;
    }
    let handshake = TlsAcceptor::from(config).accept(connection.socket.clone());
    let stream = match Box::pin(watch(connection, handshake)).await {
        Ok(Ok(stream)) => Box::new(stream),
        Ok(Err(error)) => {
            log_failed_handshake(connection, &error);
            // The alert that says why is still held.
            return http1::close(connection, connection.socket.clone(), true).await;
        }
        Err(_) => return,
    };
    connection.socket.forget_input();
    let session = stream.get_ref().1;
    {
        let mut peer = connection.peer.borrow_mut();
        peer.secure = true;
        peer.certificate =
            session.peer_certificates().and_then(<[_]>::first).map(|der| der[..].into());
    }
    if session.alpn_protocol() == Some(b"h2") {
        Box::pin(http2::serve(connection, stream)).await;
    } else {
        http1::serve(connection, stream, true).await;
    }
}

//! The start of a connection: the PROXY header, TLS, and the choice of protocol.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::BytesMut;
use http::StatusCode;
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsAcceptor;

use super::connection::Connection;
use super::port::Seat;
use super::socket::Socket;
use super::watchdog::watch;
use super::{http1, http2};
use crate::proxied;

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
    let Ok(socket) = Socket::new(accepted.socket) else { return };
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
    if expects_proxy_header
        && Box::pin(watch(&connection, read_proxy_header(&connection))).await != Ok(Some(()))
    {
        return;
    }
    match tls {
        Some(config) => Box::pin(serve_tls(&connection, config)).await,
        None => http1::serve(&connection, connection.socket.clone(), false).await,
    }
}

async fn read_proxy_header(connection: &Connection) -> Option<()> {
    let sender = connection.facts.socket_peer.map(|address| address.ip());
    if !connection.rules.borrow().settings.proxied.trusts(sender) {
        tracing::debug!("closed a connection from {sender:?}, which is not a trusted proxy");
        return None;
    }
    let mut socket = connection.socket.clone();
    let mut received = BytesMut::with_capacity(256);
    let header = loop {
        socket.read_buf(&mut received).await.ok().filter(|&amount| amount > 0)?;
        if let Some(header) = proxied::parse_header(&received).ok()? {
            break header;
        }
    };
    socket.unread(received.split_off(header.length).freeze());
    socket.forget_input();
    if header.source.is_some() {
        connection.peer.borrow_mut().address = header.source;
    }
    Some(())
}

async fn serve_tls(connection: &Rc<Connection>, config: Arc<rustls::ServerConfig>) {
    let handshake = TlsAcceptor::from(config).accept(connection.socket.clone());
    let stream = match Box::pin(watch(connection, handshake)).await {
        Ok(Ok(stream)) => Box::new(stream),
        Ok(Err(error)) => {
            tracing::debug!(
                "TLS handshake with {:?} failed: {error}",
                connection.facts.socket_peer
            );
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

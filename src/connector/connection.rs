//! The state of one connection, shared by its requests and its watchdog on one I/O thread.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use super::LoadedConfig;
use super::send_progress::Flows;
use super::socket::Socket;
use super::state::{Port, Seat};
use crate::api::Peer;
use crate::exchange::{Allowance, BodyProgress, ConnectionHandle, Protocol};
use crate::telemetry::ConnectionInfo;

/// What is being spoken, which decides the timeouts that apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The PROXY header and the TLS handshake.
    Opening,
    Http1,
    Http2,
    /// HTTP/2 after its GOAWAY.
    GoingAway,
    /// Another protocol, which keeps its own idle timer.
    Tunnel,
    /// Sending what is left.
    Closing,
}

pub(super) struct Connection {
    pub socket: Socket,
    pub facts: ConnectionInfo,
    pub peer: RefCell<Peer>,
    pub rules: RefCell<Arc<LoadedConfig>>,
    pub stage: Cell<Stage>,
    /// Requests begun, ever.
    pub begun: Cell<u32>,
    /// Requests whose reply has not yet been handed over whole.
    pub active: Cell<u32>,
    pub flows: Flows,
    /// The last request's body, if it was still coming when the reply ended.
    pub discarding: RefCell<Option<BodyProgress>>,
    /// The request in hand was pipelined, so the replies before it may wait a moment for its own.
    pub is_pipelining: Cell<bool>,
    /// The client may still be sending, and a plain close would reset our last reply away.
    pub needs_linger: Cell<bool>,
    /// The reply in hand ends where the connection does, so only a reset can mark it as cut short.
    pub is_close_delimited: Cell<bool>,
    pub next_protocol: RefCell<Option<Protocol>>,
    /// By executor and number of threads.
    allowances: RefCell<BTreeMap<(usize, usize), Arc<Allowance>>>,
    seat: Seat,
}

impl Connection {
    pub fn new(socket: Socket, peer: Option<SocketAddr>, seat: Seat) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self {
            socket,
            facts: ConnectionInfo { id, local: seat.0.local, socket_peer: peer },
            peer: Peer { address: peer, ..Peer::default() }.into(),
            rules: seat.0.config().into(),
            stage: Stage::Opening.into(),
            begun: 0.into(),
            active: 0.into(),
            flows: Flows::default(),
            discarding: None.into(),
            is_pipelining: false.into(),
            needs_linger: false.into(),
            is_close_delimited: false.into(),
            next_protocol: None.into(),
            allowances: RefCell::default(),
            seat,
        }
    }

    pub fn port(&self) -> &Port {
        &self.seat.0
    }

    pub fn is_http1(&self) -> bool {
        self.stage.get() == Stage::Http1
    }

    /// Whether the request in hand should be this connection's last.
    pub fn is_spent(&self) -> bool {
        let limit = self.rules.borrow().settings.max_requests;
        self.port().drain().is_some() || limit.is_some_and(|limit| self.begun.get() >= limit.get())
    }

    /// Logs and counts a request that never got as far as a whole, valid head.
    pub fn record_malformed(&self, status: http::StatusCode) {
        self.port().services.telemetry.malformed(status, &self.peer.borrow(), &self.facts);
    }
}

impl ConnectionHandle for Connection {
    fn poll_input_ended(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_http1() { self.socket.poll_input_ended(cx) } else { Poll::Pending }
    }

    fn allowance(&self, executor: usize, threads: usize) -> Option<Arc<Allowance>> {
        if self.is_http1() {
            return None;
        }
        let threads = self.rules.borrow().settings.http2_running.min(threads / 2).max(1);
        // The stream limit already bounds the line.
        let fresh = || Arc::new(Allowance::new(threads, usize::MAX));
        Some(self.allowances.borrow_mut().entry((executor, threads)).or_insert_with(fresh).clone())
    }

    fn upgrade(&self, protocol: Protocol) {
        self.next_protocol.replace(Some(protocol));
    }
}

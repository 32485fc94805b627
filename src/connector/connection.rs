//! The state of one connection, shared by its requests and its timeouts on one I/O thread.

use std::cell::{Cell, Ref, RefCell};
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::config::{ConnectorConfig, LoadedConfig};
use super::socket::SharedSocket;
use super::state::{ConnectionPermit, ConnectorState};
use crate::api::Peer;
use crate::exchange::{BodyProgress, ConnectionHandle, Protocol};
use crate::telemetry::ConnectionInfo;

/// The protocol in use, which decides the timeouts that apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The PROXY header and the TLS handshake.
    Handshake,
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
    pub socket: SharedSocket,
    pub info: ConnectionInfo,
    pub peer: RefCell<Peer>,
    pub config: RefCell<Arc<LoadedConfig>>,
    pub stage: Cell<Stage>,
    /// How many requests have begun.
    pub request_count: Cell<u32>,
    /// Requests whose reply has not yet been given to hyper in full.
    pub active_requests: Cell<u32>,
    pub send_progress: SendProgress,
    /// The last request's body, if it was still coming when the reply ended.
    pub discarding: RefCell<Option<BodyProgress>>,
    /// The current request was pipelined, so the replies before it may wait a moment for its own.
    pub is_pipelining: Cell<bool>,
    /// The client may still be sending, and a plain close would send a reset that destroys the last reply.
    pub needs_linger: Cell<bool>,
    /// The current reply ends where the connection does, so only a reset can mark it as cut short.
    pub is_close_delimited: Cell<bool>,
    /// Set by an HTTP/1 request that is not to outlast its client.
    pub closed_timeout: Cell<Option<Duration>>,
    pub next_protocol: RefCell<Option<Protocol>>,
    permit: ConnectionPermit,
}

impl Connection {
    pub fn new(socket: SharedSocket, peer: Option<SocketAddr>, permit: ConnectionPermit) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self {
            socket,
            info: ConnectionInfo { id, local: permit.0.local, socket_peer: peer },
            peer: Peer { address: peer, ..Peer::default() }.into(),
            config: permit.0.config().into(),
            stage: Stage::Handshake.into(),
            request_count: 0.into(),
            active_requests: 0.into(),
            send_progress: SendProgress::default(),
            discarding: None.into(),
            is_pipelining: false.into(),
            needs_linger: false.into(),
            is_close_delimited: false.into(),
            closed_timeout: None.into(),
            next_protocol: None.into(),
            permit,
        }
    }

    pub fn state(&self) -> &ConnectorState {
        &self.permit.0
    }

    pub fn settings(&self) -> Ref<'_, ConnectorConfig> {
        Ref::map(self.config.borrow(), |config| &config.settings)
    }

    pub fn begin_request(&self) {
        self.request_count.update(|count| count.saturating_add(1));
        self.active_requests.update(|count| count + 1);
        self.is_pipelining.set(self.is_http1() && self.socket.has_buffered());
    }

    pub fn end_request(&self, body: Option<BodyProgress>) {
        self.active_requests.update(|count| count - 1);
        self.closed_timeout.set(None);
        self.socket.forget_input();
        if body.as_ref().is_some_and(|body| !body.is_finished()) {
            self.needs_linger.set(true);
            self.discarding.replace(body);
        }
    }

    pub fn is_http1(&self) -> bool {
        self.stage.get() == Stage::Http1
    }

    /// Whether the current request should be this connection's last.
    pub fn should_close(&self) -> bool {
        let limit = self.settings().max_requests;
        self.state().drain.get().is_some()
            || limit.is_some_and(|limit| self.request_count.get() >= limit.get())
    }

    /// Logs and counts a request that never got as far as a whole, valid head.
    pub fn record_malformed(&self, status: http::StatusCode) {
        self.state().telemetry.malformed(status, &self.peer.borrow(), &self.info);
    }
}

impl ConnectionHandle for Connection {
    fn poll_input_ended(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_http1() { self.socket.stream().poll_input_ended(cx) } else { Poll::Pending }
    }

    fn set_closed_timeout(&self, timeout: Duration) {
        self.closed_timeout.set(self.is_http1().then_some(timeout));
    }

    fn id(&self) -> u64 {
        self.info.id
    }

    fn http2_limit(&self) -> Option<(u64, usize)> {
        if self.is_http1() { None } else { Some((self.info.id, self.settings().http2_running)) }
    }

    fn upgrade(&self, protocol: Protocol) {
        self.next_protocol.replace(Some(protocol));
    }
}

/// When one stream last sent data. It lives for as long as any of that stream's data is queued.
pub(super) type LastSent = Cell<Instant>;

/// The HTTP/2 streams that have data queued, for `write_timeout`. hyper is done with a body once it
/// has queued the last chunk, though a slow client may take minutes over what is queued.
#[derive(Default)]
pub(super) struct SendProgress(RefCell<Vec<Weak<LastSent>>>);

impl SendProgress {
    /// What a stream's next chunk is to hold. `stream` refers to what its earlier chunks hold.
    pub fn track(&self, stream: &mut Weak<LastSent>) -> Rc<LastSent> {
        stream.upgrade().unwrap_or_else(|| {
            let last_sent = Rc::new(Cell::new(Instant::now()));
            *stream = Rc::downgrade(&last_sent);
            self.0.borrow_mut().push(stream.clone());
            last_sent
        })
    }

    /// When the stream that has been stalled the longest last sent data.
    pub fn oldest(&self) -> Option<Instant> {
        let mut streams = self.0.borrow_mut();
        streams.retain(|stream| stream.strong_count() > 0);
        streams.iter().filter_map(Weak::upgrade).map(|last_sent| last_sent.get()).min()
    }
}

//! The threads that accept connections.
//!
//! At the connection limit, or out of descriptors, accepting pauses and idle connections are asked
//! to make way. If the limit still holds after [`PATIENCE`], those waiting are refused with a 503.

use std::io::{self, PipeReader, PipeWriter};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Listener;
use super::handshake::Accepted;
use super::state::{Port, Seat};
use crate::sys::pace;
use crate::telemetry::Throttle;

const PATIENCE: Duration = Duration::from_secs(2);
/// The crowd has gone once everyone has found room for this long.
const CALM: Duration = Duration::from_millis(500);
const BACK_OFF: Duration = Duration::from_millis(5);
/// How many connections beyond the limit may be open just to be told so.
const REFUSALS_AT_ONCE: usize = 64;

/// Dropping this takes in what the kernel has already accepted, and closes the listener.
pub(super) struct Acceptors {
    /// The threads stop when this is closed.
    stop: Option<PipeWriter>,
    threads: Vec<JoinHandle<()>>,
    acceptor: Arc<Acceptor>,
}

impl Acceptors {
    pub fn start(listener: Listener, port: &Arc<Port>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let acceptor = Arc::new(Acceptor { listener, stopped, port: port.clone() });
        let mut acceptors = Self { stop: Some(stop), threads: Vec::new(), acceptor };
        let settings = &port.config().settings;
        for number in 1..=settings.acceptor_threads {
            let acceptor = acceptors.acceptor.clone();
            let thread = thread::Builder::new().name(format!("{}-accept-{number}", settings.name));
            acceptors.threads.push(thread.spawn(move || acceptor.run())?);
        }
        Ok(acceptors)
    }

    pub fn listener(&self) -> &Listener {
        &self.acceptor.listener
    }
}

impl Drop for Acceptors {
    fn drop(&mut self) {
        self.stop = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Acceptor {
    listener: Listener,
    stopped: PipeReader,
    port: Arc<Port>,
}

impl Acceptor {
    fn run(&self) {
        pace::run_in_batches();
        // When a run of clients that found no room began, and when the last did.
        let (mut crowded_since, mut last_turned_back) = (None, None);
        loop {
            let (has_client, is_stopped) = self.wait(last_turned_back.is_some());
            if is_stopped {
                return self.accept_backlog();
            }
            if has_client && !self.admit(crowded_since) {
                last_turned_back = Some(Instant::now());
                crowded_since = crowded_since.or(last_turned_back);
                self.port.set_crowded(true);
            } else {
                crowded_since = None;
                if last_turned_back.take_if(|when| when.elapsed() > CALM).is_some() {
                    self.port.set_crowded(false);
                }
            }
        }
    }

    /// Waits for a client or the stop. While crowded it returns often, to notice the calm.
    fn wait(&self, is_crowded: bool) -> (bool, bool) {
        let mut sources = [
            PollFd::new(&self.listener.socket, PollFlags::IN),
            PollFd::new(&self.stopped, PollFlags::IN),
        ];
        let moment = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        let _ = poll(&mut sources, is_crowded.then_some(&moment));
        (!sources[0].revents().is_empty(), !sources[1].revents().is_empty())
    }

    /// Takes one client in, or says that there was no room.
    fn admit(&self, crowded_since: Option<Instant>) -> bool {
        static WARNING: Throttle = Throttle::new(Duration::from_secs(10));
        let trouble = match self.port.try_admit(0).map(|seat| self.accept(seat, false)) {
            Some(Ok(_)) => return true,
            Some(Err(error)) => format!("cannot accept a connection: {error}; see `ulimit -n`"),
            None => {
                let is_hopeless = crowded_since.is_some_and(|since| since.elapsed() > PATIENCE);
                if is_hopeless
                    && let Some(seat) = self.port.try_admit(REFUSALS_AT_ONCE)
                    && self.accept(seat, true).is_ok()
                {
                    return false;
                }
                format!("max_connections ({}) is reached", self.port.config().max_connections)
            }
        };
        if WARNING.allow() {
            tracing::warn!("{}: {trouble}", self.listener.address());
        }
        thread::sleep(BACK_OFF);
        false
    }

    /// These clients believe that they are connected, so they are served.
    fn accept_backlog(&self) {
        let backlog = self.port.config().settings.backlog.into();
        for _ in 0..backlog {
            let seat = self.port.try_admit(backlog);
            if !matches!(seat.map(|seat| self.accept(seat, false)), Some(Ok(true))) {
                return;
            }
        }
    }

    /// Hands one connection to an I/O thread. `false` means that none was waiting.
    fn accept(&self, seat: Seat, is_refused: bool) -> io::Result<bool> {
        match self.listener.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
            Ok((socket, address)) => {
                let unmapped = |at: SocketAddr| SocketAddr::new(at.ip().to_canonical(), at.port());
                let peer = address.as_socket().map(unmapped);
                self.port.services.io_threads.assign(Accepted { socket, peer, seat, is_refused });
                Ok(true)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => Ok(true),
            Err(error) => Err(error),
        }
    }
}

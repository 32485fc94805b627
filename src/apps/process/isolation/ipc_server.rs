//! The server's end of a child's messages, with a thread for each connection.
//!
//! A child has a connection for its log, one for its reports, and one for each handler that is
//! using a session. One server answers every start of a version's child.

use std::collections::HashSet;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use socket2::SockRef;
use tokio::sync::{Semaphore, watch};

use super::ipc::{ChildMessage, Folder, IpcConnection, Setup};
use super::sessions::held_after;
use crate::api::{ErrorParts, SessionOp, SessionStore};
use crate::apps::ChildConfig;
use crate::apps::blocking::ExecutorStats;
use crate::telemetry;

/// Any further connection is closed at once, and the request that wanted it gets 503.
const MAX_CONNECTIONS: usize = 4096;
/// How soon to accept again when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Answers messages. Drop it after the child has gone: that waits until its last line is logged.
pub(super) struct IpcServer {
    listener: Arc<UnixListener>,
    /// Taken only on drop.
    acceptor: Option<JoinHandle<()>>,
}

impl IpcServer {
    pub fn start(folder: &Folder, state: Arc<ChildState>) -> io::Result<Self> {
        let listener = Arc::new(UnixListener::bind(folder.ipc_socket())?);
        let shared = listener.clone();
        let acceptor =
            thread::Builder::new().name("child-accept".into()).spawn(move || state.accept(&shared));
        Ok(Self { listener, acceptor: Some(acceptor?) })
    }
}

impl Drop for IpcServer {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
    }
}

/// What the child is told, and what it has said.
pub(super) struct ChildState {
    pub setup: Setup,
    sessions: Arc<dyn SessionStore>,
    pub config: ArcSwap<ChildConfig>,
    pub is_stopping: AtomicBool,
    /// The paths of `public/` that none of the app's routes and filters wants.
    pub unrouted: ArcSwap<HashSet<String>>,
    /// The last report, and when it came.
    pub report: watch::Sender<(ExecutorStats, Instant)>,
}

impl ChildState {
    pub fn new(setup: Setup, sessions: Arc<dyn SessionStore>, config: &ChildConfig) -> Self {
        Self {
            setup,
            sessions,
            config: ArcSwap::from_pointee(config.clone()),
            is_stopping: AtomicBool::new(false),
            unrouted: ArcSwap::default(),
            report: watch::Sender::new((ExecutorStats::default(), Instant::now())),
        }
    }

    fn accept(&self, listener: &UnixListener) {
        let permits = Semaphore::new(MAX_CONNECTIONS);
        thread::scope(|scope| {
            for stream in listener.incoming() {
                let Ok(permit) = permits.try_acquire() else { continue };
                let served = stream.and_then(|stream| {
                    thread::Builder::new().name("child-calls".into()).spawn_scoped(scope, || {
                        self.serve(IpcConnection(BufReader::new(stream)));
                        drop(permit);
                    })
                });
                match served {
                    Ok(_) => {}
                    // The listener has been shut down.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    Err(_) => thread::sleep(ACCEPT_PAUSE),
                }
            }
        });
    }

    fn serve(&self, mut child: IpcConnection) {
        let (mut held, mut has_reported) = (None, false);
        while let Ok((message, data)) = child.receive() {
            let answered = match message {
                ChildMessage::Setup => child.send(&(&self.setup, &*self.config.load_full()), None),
                ChildMessage::Unrouted(paths) => {
                    self.unrouted.store(Arc::new(paths));
                    Ok(())
                }
                ChildMessage::Report { report, running } => {
                    has_reported = true;
                    self.report
                        .send_replace((ExecutorStats { running, ..*report }, Instant::now()));
                    child.send(&*self.config.load_full(), None)
                }
                ChildMessage::MayStop => child.send(&self.is_stopping.load(SeqCst), None),
                ChildMessage::Session { number, id } => {
                    let Ok(op) = SessionOp::decode(number, &id, data.as_deref()) else { break };
                    let result = self.sessions.apply(op);
                    held = held_after(op, &result);
                    match result {
                        Ok(data) => child.send(&Ok::<(), ()>(()), data.as_deref()),
                        Err(error) => child.send(&Err::<(), _>(ErrorParts::from(error)), None),
                    }
                }
                ChildMessage::Log(event) => {
                    telemetry::write_log(event);
                    Ok(())
                }
            };
            if answered.is_err() {
                break;
            }
        }
        if let Some(id) = held {
            // It is let go even if this fails.
            let _ = self.sessions.apply(SessionOp::Close(&id, None));
        }
        if has_reported {
            self.note_exit();
        }
    }

    /// A child that has gone has no threads and runs nothing. Its totals stand until the next's.
    fn note_exit(&self) {
        self.report.send_modify(|(ExecutorStats { stats, running, .. }, _)| {
            (stats.threads, stats.idle, stats.active) = (0, 0, 0);
            (stats.queued, stats.held_back, stats.submitted_count) = (0, 0, 0);
            running.clear();
        });
    }
}

//! The server's end of a child's calls, with a thread for each line.
//!
//! A child has a line for its log, one for its reports, and one for each handler that is using a
//! session. One hub serves every start of a version's child.

use std::collections::HashSet;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use socket2::SockRef;

use super::sessions::Holder;
use super::{Call, Figures, Folder, Line, Setup, Tuning};
use crate::api::SessionStore;
use crate::executor::Stats;

/// How soon to accept again when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What the child is told, and what it has said.
pub(super) struct Desk {
    pub setup: Setup,
    pub sessions: Arc<dyn SessionStore>,
    pub tuning: ArcSwap<Tuning>,
    pub is_stopping: AtomicBool,
    pub unclaimed: Arc<ArcSwap<HashSet<String>>>,
    /// The last report, and when it came.
    pub report: ArcSwap<(Figures, Instant)>,
}

/// Answers calls. Drop it after the child has gone: that waits until its last line is logged.
pub(super) struct Hub {
    pub desk: Arc<Desk>,
    listener: Arc<UnixListener>,
    /// Taken only on drop.
    acceptor: Option<JoinHandle<()>>,
}

impl Hub {
    pub fn start(folder: &Folder, desk: Desk) -> io::Result<Self> {
        let (desk, listener) = (Arc::new(desk), Arc::new(UnixListener::bind(folder.calls())?));
        let shared = (desk.clone(), listener.clone());
        let acceptor = thread::Builder::new()
            .name("child-accept".into())
            .spawn(move || shared.0.accept(&shared.1));
        Ok(Self { desk, listener, acceptor: Some(acceptor?) })
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
    }
}

impl Desk {
    fn accept(&self, listener: &UnixListener) {
        thread::scope(|scope| {
            for stream in listener.incoming() {
                let served = stream.and_then(|stream| {
                    let thread = thread::Builder::new().name("child-calls".into());
                    thread.spawn_scoped(scope, || self.serve(Line::new(stream)))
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

    fn serve(&self, mut line: Line) {
        let mut holder = Holder::new(&*self.sessions);
        let mut has_reported = false;
        while let Ok((call, data)) = line.receive() {
            has_reported |= matches!(call, Call::Report(_));
            if self.answer(call, &data, &mut holder, &mut line).is_err() {
                break;
            }
        }
        if has_reported {
            self.note_exit();
        }
    }

    fn answer(
        &self,
        call: Call,
        data: &[u8],
        holder: &mut Holder,
        line: &mut Line,
    ) -> io::Result<()> {
        match call {
            Call::Setup => line.send(&(&self.setup, &*self.tuning.load_full()), &[]),
            Call::Unclaimed(paths) => {
                self.unclaimed.store(Arc::new(paths));
                line.send(&(), &[])
            }
            Call::Report(figures) => {
                self.report.store(Arc::new((*figures, Instant::now())));
                line.send(&*self.tuning.load_full(), &[])
            }
            Call::MayStop => line.send(&self.is_stopping.load(SeqCst), &[]),
            Call::Session(call) => holder.answer(call, data, line),
            Call::Log(logged) => {
                crate::telemetry::write_log(logged);
                Ok(())
            }
        }
    }

    /// A child that has gone has no threads and runs nothing. Its totals stand until the next's.
    fn note_exit(&self) {
        let Figures { stats, is_direct, .. } = self.report.load().0.clone();
        let stats =
            Stats { threads: 0, idle: 0, active: 0, queued: 0, submitted_count: 0, ..stats };
        let figures = Figures { stats, is_direct, ..Figures::default() };
        self.report.store(Arc::new((figures, Instant::now())));
    }
}

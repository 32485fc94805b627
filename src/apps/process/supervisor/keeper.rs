//! The supervisor's thread: start, watch, pause, and start again.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open};
use tokio::sync::watch;

use super::group::Group;
use super::output::Output;
use super::{ProcessSpec, ProcessState, Report, SupervisorConfig};

/// The pause before a restart doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Requests wait out a pause that is shorter than this.
const BRIEF_PAUSE: Duration = Duration::from_secs(1);
/// A program that ran this long starts again from the shortest pause.
const HEALTHY_RUN: Duration = Duration::from_secs(10);
/// How often to look whether a program has begun to accept, or has finished stopping.
const GLANCE: Duration = Duration::from_millis(5);
const PROBE_PATIENCE: Duration = Duration::from_millis(250);
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Keeper {
    pub app: String,
    pub supervision: SupervisorConfig,
    /// Readable once the program is to stop.
    pub stop: PipeReader,
    pub report: watch::Sender<Report>,
}

/// Why one run of the program is over.
enum Ending {
    Stopped,
    Exited,
    Killed(String),
}

/// How one run went wrong.
struct Failure {
    summary: String,
    last_lines: String,
}

impl Keeper {
    /// Runs until told to stop, or until the first start fails.
    pub fn run(
        self,
        mut launch: impl FnMut() -> io::Result<ProcessSpec>,
        first_start: Sender<Result<(), String>>,
    ) {
        let mut first_start = Some(first_start);
        let mut pause = SHORTEST_PAUSE;
        loop {
            let mut running_since = None;
            let on_ready = || {
                running_since = Some(Instant::now());
                if let Some(waiting) = first_start.take() {
                    let _ = waiting.send(Ok(()));
                }
            };
            let run = launch().and_then(|launch| self.run_once(launch, on_ready));
            let Failure { summary, last_lines } = match run {
                Ok(None) => return,
                Ok(Some(failure)) => failure,
                Err(error) => Failure { summary: error.to_string(), last_lines: String::new() },
            };
            if let Some(waiting) = first_start.take() {
                let _ =
                    waiting.send(Err(format!("its program did not start: {summary}{last_lines}")));
                return;
            }
            if running_since.is_some_and(|since| since.elapsed() >= HEALTHY_RUN) {
                pause = SHORTEST_PAUSE;
            }
            if !self.rest(pause, summary) {
                return;
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Waits before a restart. False if told to stop meanwhile.
    fn rest(&self, pause: Duration, last_exit: String) -> bool {
        tracing::error!(app = self.app, "its program ended: {last_exit}; restarting in {pause:?}");
        self.report.send_modify(|Report { status, .. }| {
            status.state =
                if pause < BRIEF_PAUSE { ProcessState::Starting } else { ProcessState::BackingOff };
            status.pid = None;
            status.last_exit = Some(last_exit);
        });
        let [is_stopped] = readable([Some(self.stop.as_fd())], Some(pause));
        self.report.send_modify(|Report { status, .. }| {
            status.state = ProcessState::Starting;
            status.restarts += 1;
        });
        !is_stopped
    }

    /// One life of the program, of which nothing is left afterwards. `None` if it was told to stop.
    fn run_once(
        &self,
        launch: ProcessSpec,
        on_ready: impl FnOnce(),
    ) -> io::Result<Option<Failure>> {
        let ProcessSpec { command, address } = launch;
        let (mut output, writer) = Output::open(&self.app)?;
        let mut group = Group::spawn(command, writer)?;
        let exit = pidfd_open(group.id(), PidfdFlags::empty())?;
        let pid = group.id().as_raw_pid().unsigned_abs();
        self.report.send_modify(|report| report.status.pid = Some(pid));

        let started = Instant::now();
        let mut measured = started;
        let mut on_ready = Some(on_ready);
        let ending = loop {
            let patience = match on_ready {
                Some(_) => Some(GLANCE),
                None => self.supervision.memory_limit.map(|_| MEMORY_INTERVAL),
            };
            let watched = [self.stop.as_fd(), exit.as_fd()].map(Some);
            let [is_stopped, has_exited, has_output] =
                readable([watched[0], watched[1], output.pipe().map(AsFd::as_fd)], patience);
            if has_output {
                output.relay();
            }
            if is_stopped || has_exited {
                break if is_stopped { Ending::Stopped } else { Ending::Exited };
            }
            if let Some(excess) = self.check_memory(&group, &mut measured) {
                break Ending::Killed(excess);
            }
            if let Some(announce) = on_ready.take_if(|_| address.probe(PROBE_PATIENCE).is_ok()) {
                self.report.send_modify(|report| {
                    report.status.state = ProcessState::Running;
                    report.address = Some(address.clone());
                });
                announce();
            }
            let allowed = self.supervision.start_timeout;
            if on_ready.is_some() && started.elapsed() > allowed {
                let problem = format!("killed for not listening on {address} within {allowed:?}");
                break Ending::Killed(problem);
            }
        };
        self.report.send_modify(|report| {
            report.status.state = ProcessState::Starting;
            report.address = None;
        });

        if matches!(ending, Ending::Stopped) {
            self.ask_to_stop(&group, &mut output);
        }
        let status = group.kill()?;
        let last_lines = output.finish();
        Ok(match ending {
            Ending::Stopped => None,
            Ending::Exited => Some(Failure { summary: status.to_string(), last_lines }),
            Ending::Killed(summary) => Some(Failure { summary, last_lines }),
        })
    }

    fn check_memory(&self, group: &Group, measured: &mut Instant) -> Option<String> {
        let limit =
            self.supervision.memory_limit.filter(|_| measured.elapsed() >= MEMORY_INTERVAL)?;
        *measured = Instant::now();
        let (used, limit) = (ByteSize(group.private_memory()), ByteSize(limit));
        (used > limit).then(|| format!("killed for using {used}, over its memory limit of {limit}"))
    }

    /// Waits for the whole group: a wrapper script dies at once, before the server that it started.
    fn ask_to_stop(&self, group: &Group, output: &mut Output) {
        group.signal(Signal::TERM);
        let (asked, allowed) = (Instant::now(), self.supervision.stop_timeout);
        while !group.is_gone() {
            if asked.elapsed() > allowed {
                tracing::warn!(app = self.app, "its program did not stop within {allowed:?}");
                return;
            }
            if let [true] = readable([output.pipe().map(AsFd::as_fd)], Some(GLANCE)) {
                output.relay();
            }
        }
    }
}

/// Waits until any of `sources` can be read, or for `patience`, and says which can.
fn readable<const N: usize>(
    sources: [Option<BorrowedFd>; N],
    patience: Option<Duration>,
) -> [bool; N] {
    let mut polled: Vec<_> =
        sources.iter().flatten().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
    // After a failure nothing is marked, which every caller takes as a timeout.
    let _ = rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()));
    let mut results = polled.iter().map(|source| !source.revents().is_empty());
    sources.map(|source| source.is_some() && results.next() == Some(true))
}

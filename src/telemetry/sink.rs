//! Carries lines from any thread to a writer thread, through one bounded buffer.
//!
//! No lock is held during I/O, so a stuck disk never holds up a caller. Lines keep their order, and
//! each is either written or counted as lost. The writer is woken by the first line of a batch, lets
//! more gather, and is hurried only by a large batch or a request to flush, reopen or redirect.

use parking_lot::{Condvar, Mutex, MutexGuard};
use std::io;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::output::Output;
use crate::telemetry::Throttle;

/// How many bytes may wait for the writer, which may itself hold as many again.
const CAPACITY: usize = 16 << 20;
/// A batch of this size is written without lingering.
const LARGE_BATCH: usize = 256 << 10;
/// How many outputs may wait their turn. Past that, the newest takes the lines of the one before.
const REDIRECTS: usize = 16;
const FLUSH_WAIT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Dropping it lets the writer finish what is buffered and end.
pub(super) struct Sink(Arc<Shared>);

struct Shared {
    name: &'static str,
    state: Mutex<State>,
    work: Condvar,
    written: Condvar,
    reports: Throttle,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    /// Each output, and the offset in `lines` where it takes over. With none, lines are not wanted.
    redirects: Vec<(usize, Option<Output>)>,
    reopen: bool,
    hurry: bool,
    closed: bool,
    batches_taken: u64,
    batches_written: u64,
    lost: u64,
    /// Why the latest line was lost, until that is reported.
    unreported: Option<io::Error>,
}

impl Sink {
    /// Starts a writer that has no output yet.
    pub(super) fn start(name: &'static str, linger: Duration) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            name,
            state: Mutex::default(),
            work: Condvar::new(),
            written: Condvar::new(),
            reports: Throttle::new(REPORT_INTERVAL),
        });
        let writer = shared.clone();
        let thread = std::thread::Builder::new().name(name.replace(' ', "-"));
        thread.spawn(move || writer.write_until_closed(linger))?;
        Ok(Self(shared))
    }

    /// Queues one line, which ends in its only newline.
    pub(super) fn push(&self, line: &[u8]) {
        let mut state = self.0.state.lock();
        let (before, after) = (state.lines.len(), state.lines.len() + line.len());
        if after > CAPACITY {
            drop(state);
            return self.0.overflow();
        }
        state.lines.extend_from_slice(line);
        drop(state);
        if before == 0 || (before < LARGE_BATCH && after >= LARGE_BATCH) {
            self.0.work.notify_one();
        }
    }

    /// Sends later lines to `output`, and earlier ones where they were going.
    pub(super) fn redirect(&self, output: Option<Output>) {
        let mut state = self.hurry();
        let offset = state.lines.len();
        // Reloads must not pile up open files behind a stuck writer.
        let skipped = (state.redirects.len() >= REDIRECTS).then(|| state.redirects.pop()).flatten();
        state.redirects.push((skipped.as_ref().map_or(offset, |(offset, _)| *offset), output));
        // Closing the skipped file is I/O.
        drop(state);
    }

    pub(super) fn reopen(&self) {
        self.hurry().reopen = true;
    }

    /// Waits a bounded time for everything asked so far to be done, and reports any loss.
    pub(super) fn flush(&self) {
        // The server log's report about itself has to be part of what is flushed.
        self.0.report_loss();
        let state = self.hurry();
        let batch = state.batches_taken + 1;
        drop(wait(&self.0.written, state, FLUSH_WAIT, |state| state.batches_written < batch));
        self.0.report_loss();
    }

    pub(super) fn lost_lines(&self) -> u64 {
        self.0.state.lock().lost
    }

    /// The writer acts as soon as the guard drops.
    fn hurry(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        state.hurry = true;
        self.0.work.notify_one();
        state
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.hurry().closed = true;
    }
}

impl Shared {
    fn write_until_closed(&self, linger: Duration) {
        let mut output = None;
        let mut batch = Vec::new();
        loop {
            let mut state = self.await_batch(linger);
            mem::swap(&mut batch, &mut state.lines);
            let (redirects, closed) = (mem::take(&mut state.redirects), state.closed);
            let reopen = mem::take(&mut state.reopen);
            state.hurry = false;
            state.batches_taken += 1;
            drop(state);

            if reopen {
                output.iter_mut().for_each(Output::reopen);
            }
            let mut start = 0;
            for (offset, next) in redirects {
                self.write(&mut output, &batch[start..offset]);
                (output, start) = (next, offset);
                // Its file may have been rotated since it was opened.
                output.iter_mut().for_each(Output::reopen);
            }
            self.write(&mut output, &batch[start..]);
            batch.clear();
            batch.shrink_to(4 * LARGE_BATCH);

            if self.loss_is_due() {
                self.report_loss();
            }
            self.state.lock().batches_written += 1;
            self.written.notify_all();
            if closed {
                return;
            }
        }
    }

    fn await_batch(&self, linger: Duration) -> MutexGuard<'_, State> {
        let state = self.state.lock();
        let patience = if state.unreported.is_some() { REPORT_INTERVAL } else { Duration::MAX };
        let state =
            wait(&self.work, state, patience, |state| state.lines.is_empty() && !state.hurry);
        wait(&self.work, state, linger, |state| state.lines.len() < LARGE_BATCH && !state.hurry)
    }

    fn write(&self, output: &mut Option<Output>, lines: &[u8]) {
        if let Some(Err(loss)) = output.as_mut().map(|output| output.write(lines)) {
            self.lose(loss.lines, loss.cause);
        }
    }

    /// The writer may be stuck for good, so the caller reports.
    #[cold]
    fn overflow(&self) {
        self.lose(1, io::ErrorKind::WouldBlock.into());
        if self.loss_is_due() {
            self.report_loss();
        }
    }

    fn lose(&self, lines: u64, cause: io::Error) {
        let mut state = self.state.lock();
        state.lost += lines;
        state.unreported = Some(cause);
    }

    fn loss_is_due(&self) -> bool {
        self.state.lock().unreported.is_some() && self.reports.allow()
    }

    /// Holds no lock while it logs, since the report may come back to this very sink. If it is lost
    /// there, that is one more loss to report later.
    fn report_loss(&self) {
        let mut state = self.state.lock();
        let (lost, Some(cause)) = (state.lost, state.unreported.take()) else { return };
        drop(state);
        let cause = match cause.kind() {
            io::ErrorKind::WouldBlock => "its output cannot keep up".into(),
            _ => cause.to_string(),
        };
        tracing::error!(lost, "the {} is losing lines: {cause}", self.name);
    }
}

fn wait<'a>(
    signal: &Condvar,
    mut state: MutexGuard<'a, State>,
    limit: Duration,
    waiting: impl FnMut(&mut State) -> bool,
) -> MutexGuard<'a, State> {
    signal.wait_while_for(&mut state, waiting, limit);
    state
}

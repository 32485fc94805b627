//! The warnings and reports that are due, and the limits on how often they are written.
//!
//! However many tasks are refused, the reporter is woken once for each thing it will write.

use std::mem;
use std::time::{Duration, Instant};

/// The least time between two warnings of one sort.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

pub(super) enum Alert {
    /// Tasks were refused since the last such alert.
    Refusals,
    /// The system would not start a thread, for this reason.
    SpawnFailed(String),
    /// A task was refused just now, and a report is due.
    Exhausted,
}

/// An alert that is held back until its interval has passed.
struct Warning {
    pending: Option<Alert>,
    not_before: Instant,
}

pub(super) struct Alerts {
    refusals: Warning,
    spawns: Warning,
    report_due: bool,
    next_report: Instant,
    report_interval: Duration,
    /// Set to have the reporter woken on unlocking.
    pub(super) wake_reporter: bool,
}

impl Alerts {
    pub(super) fn new(report_interval: Duration, now: Instant) -> Self {
        let warning = || Warning { pending: None, not_before: now };
        Self {
            refusals: warning(),
            spawns: warning(),
            report_due: false,
            next_report: now,
            report_interval,
            wake_reporter: false,
        }
    }

    pub(super) fn refused(&mut self, now: Instant) {
        self.wake_reporter |= self.refusals.pending.replace(Alert::Refusals).is_none();
        // A report is never put off, since the threads would by then be doing something else.
        if now >= self.next_report {
            self.next_report = now + self.report_interval;
            self.wake_reporter |= !mem::replace(&mut self.report_due, true);
        }
    }

    pub(super) fn spawn_failed(&mut self, error: String) {
        self.wake_reporter |= self.spawns.pending.replace(Alert::SpawnFailed(error)).is_none();
    }

    /// The next alert that is due. A stopped pool holds none back.
    pub(super) fn take(&mut self, now: Instant, stopped: bool) -> Option<Alert> {
        for warning in [&mut self.spawns, &mut self.refusals] {
            if warning.pending.is_some() && (stopped || now >= warning.not_before) {
                warning.not_before = now + WARNING_INTERVAL;
                return warning.pending.take();
            }
        }
        mem::take(&mut self.report_due).then_some(Alert::Exhausted)
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        let held = [&self.spawns, &self.refusals].into_iter();
        held.filter(|warning| warning.pending.is_some()).map(|warning| warning.not_before).min()
    }
}

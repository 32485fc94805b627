//! What the reporter has yet to say, and the limits on how often it speaks.
//!
//! However many tasks are refused, the reporter is woken once for each thing it will write.

use std::mem;
use std::time::{Duration, Instant};

use super::Pool;
use crate::sys::sync;

/// The least time between two warnings of one sort.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

pub(in crate::executor) enum Alert {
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
    pub(super) call_reporter: bool,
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
            call_reporter: false,
        }
    }

    pub(super) fn refused(&mut self, now: Instant) {
        self.call_reporter |= self.refusals.pending.replace(Alert::Refusals).is_none();
        // A report is never put off, since the threads would by then be doing something else.
        if now >= self.next_report {
            self.next_report = now + self.report_interval;
            self.call_reporter |= !mem::replace(&mut self.report_due, true);
        }
    }

    pub(super) fn spawn_failed(&mut self, error: String) {
        self.call_reporter |= self.spawns.pending.replace(Alert::SpawnFailed(error)).is_none();
    }

    /// The next alert that is due. A stopped pool holds none back.
    fn take(&mut self, now: Instant, stopped: bool) -> Option<Alert> {
        for warning in [&mut self.spawns, &mut self.refusals] {
            if warning.pending.is_some() && (stopped || now >= warning.not_before) {
                warning.not_before = now + WARNING_INTERVAL;
                return warning.pending.take();
            }
        }
        mem::take(&mut self.report_due).then_some(Alert::Exhausted)
    }

    fn next_due(&self) -> Option<Instant> {
        let held = [&self.spawns, &self.refusals].into_iter();
        held.filter(|warning| warning.pending.is_some()).map(|warning| warning.not_before).min()
    }
}

impl Pool {
    /// Waits for something to report. Gives `None` once the pool has stopped and all is said.
    pub(in crate::executor) fn next_alert(&self) -> Option<Alert> {
        let mut state = self.lock();
        loop {
            let stopped = state.stopped;
            let alert = state.alerts.take(sync::now(), stopped);
            if alert.is_some() || stopped {
                return alert;
            }
            let due = state.alerts.next_due();
            state = sync::wait_until(&self.alerts, state, due);
        }
    }
}

//! A few running workers, picked to stand for all those of their age group.

use std::time::{Duration, Instant};

use crate::executor::governor::PANEL;
use crate::executor::pool::roster::{Roster, Seat};
use crate::sys::Gauge;

/// A worker and the task that it was found running.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) seat: Seat,
    pub(super) since: Instant,
    pub(super) gauge: Gauge,
}

struct Reading {
    member: Member,
    is_blocked: bool,
    cpu_time: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Panel {
    stands_for: usize,
    readings: Vec<Reading>,
}

impl Panel {
    /// Reads evenly spaced members of `group`, a different set for each `turn`. It makes system
    /// calls, as does `cpu_used`, so the pool must not be locked.
    pub(super) fn read(group: &[Member], turn: usize) -> Self {
        let size = group.len().min(PANEL);
        let readings = (0..size).map(|place| {
            let member = group[(turn + place * group.len() / size) % group.len()];
            let (is_blocked, cpu_time) = (!member.gauge.is_runnable(), member.gauge.cpu_time());
            Reading { member, is_blocked, cpu_time }
        });
        Self { stands_for: group.len(), readings: readings.collect() }
    }

    /// The CPU seconds that the group has used since it was read.
    pub(super) fn cpu_used(&self) -> f64 {
        self.scale(self.readings.iter().filter_map(|reading| {
            let used = reading.member.gauge.cpu_time()?.checked_sub(reading.cpu_time?)?;
            Some(used.as_secs_f64())
        }))
    }

    /// How many of the group were blocked. A worker that has since ended its task is left out,
    /// because it may have been parked when it was read.
    pub(super) fn blocked(&self, roster: &Roster) -> f64 {
        let readings = self.readings.iter().filter(|Reading { member, .. }| {
            roster.worker(member.seat).running_since() == Some(member.since)
        });
        self.scale(readings.map(|reading| f64::from(reading.is_blocked)))
    }

    fn scale(&self, values: impl Iterator<Item = f64>) -> f64 {
        let (count, sum) =
            values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
        sum / f64::max(count, 1.0) * self.stands_for as f64
    }
}

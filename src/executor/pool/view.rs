//! Snapshots of a pool. Tasks describe themselves after the lock is released.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::Pool;
use super::roster::Activity;
use super::state::State;
use crate::executor::task::contain;
use crate::executor::{Running, Settings, Stats, Task};

/// A running task that has not been asked to describe itself yet.
pub(super) struct Busy {
    thread: Arc<str>,
    pub(super) task: Arc<dyn Task>,
    age: Duration,
}

impl Pool {
    pub(in crate::executor) fn settings(&self) -> Settings {
        self.lock().settings.clone()
    }

    pub(in crate::executor) fn stats(&self) -> Stats {
        self.lock().stats()
    }

    pub(in crate::executor) fn running(&self) -> Vec<Running> {
        let busy = self.lock_now().busy();
        describe(busy)
    }

    pub(in crate::executor) fn dump(&self) -> String {
        let mut state = self.lock_now();
        let (settings, stats, busy) = (state.settings.clone(), state.stats(), state.busy());
        let phase = match (state.stopped, state.closed) {
            (true, _) => "stopped",
            (_, true) => "stopping",
            _ => "running",
        };
        let policy = state.ask(|policy, load| policy.dump(load));
        let governor = state.watch.as_ref().map(|watch| watch.governor.to_string());
        let workers = state.roster.seats().map(|(_, worker)| worker);
        let idle: Vec<_> = workers
            .filter(|worker| matches!(worker.activity, Activity::Parked | Activity::Woken(_)))
            .map(|worker| worker.name.clone())
            .collect();
        drop(state);

        let mut lines =
            vec![format!("executor {} ({settings}) is {phase}", self.name), stats.to_string()];
        lines.extend(policy.into_iter().chain(governor));
        lines.extend(describe(busy).iter().map(Running::to_string));
        lines.extend(idle.iter().map(|thread| format!("{thread} idle")));
        lines.join("\n  ")
    }
}

impl State {
    fn stats(&mut self) -> Stats {
        let (submitted_count, queued) = (self.submitted(), self.waiting());
        let active = submitted_count - queued;
        Stats {
            kind: self.settings.kind.name().to_owned(),
            threads: self.threads,
            idle: self.threads - active,
            active,
            queued,
            submitted_count,
            min_threads: self.settings.min_threads,
            max_threads: self.settings.max_threads,
            low_on_threads: self.ask(|policy, load| policy.is_low_on_threads(load)),
            ..self.totals.clone()
        }
    }

    pub(super) fn busy(&self) -> Vec<Busy> {
        let workers = self.roster.seats().map(|(_, worker)| worker);
        let busy = workers.filter_map(|worker| match &worker.activity {
            Activity::Running { task, since } => Some(Busy {
                thread: worker.name.clone(),
                task: task.clone(),
                age: self.now - *since,
            }),
            _ => None,
        });
        busy.collect()
    }
}

fn describe(mut busy: Vec<Busy>) -> Vec<Running> {
    busy.sort_by_key(|busy| Reverse(busy.age));
    let running = busy.into_iter().map(|Busy { thread, task, age }| Running {
        thread: thread.to_string(),
        task: contain(move || task.describe()).unwrap_or_else(|| "(no description)".to_owned()),
        age,
    });
    running.collect()
}

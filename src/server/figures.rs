//! Every executor's figures, in one form for all that shows them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::running::Running;
use crate::apps::blocking::Dispatcher;
use crate::apps::process::isolation;
use crate::executor::{self, Stats};

/// One executor at one instant.
#[derive(Serialize)]
pub(super) struct ExecutorFigures {
    #[serde(flatten)]
    pub stats: Stats,
    pub dispatcher: Dispatcher,
    /// Requests waiting at a gate, before the executor's queue.
    pub held_back: usize,
    #[serde(skip)]
    pub running: Vec<executor::Running>,
}

impl Running {
    /// By name, which is `NAME/APP` for an isolated app's. It waits for no executor.
    pub fn executors(&self) -> BTreeMap<String, ExecutorFigures> {
        let in_force = self.in_force.load_full();
        let figures = in_force.lanes.iter().map(|(name, lane)| {
            let executor = lane.executor();
            let (dispatcher, held_back) = (lane.dispatch(), lane.held_back());
            let (stats, running) = (lane.stats(), executor.running());
            (name.clone(), ExecutorFigures { stats, dispatcher, held_back, running })
        });
        let children = self.deployer.child_executors().into_iter().map(|(name, figures)| {
            let isolation::Figures { stats, is_direct, held_back, running } = figures;
            let dispatcher = if is_direct { Dispatcher::Direct } else { Dispatcher::All };
            (name, ExecutorFigures { stats, dispatcher, held_back, running })
        });
        figures.chain(children).collect()
    }
}

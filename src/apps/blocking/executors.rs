//! The named executors: their conf sections, and changing them while they serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Dispatcher, NamedExecutor};
use crate::config::{FromValue, ParseError, Result, Section, Span, Table, did_you_mean};
use crate::executor::{self, Executor, Kinds, Options, Queue, Stats};

pub type Executors = BTreeMap<String, Arc<NamedExecutor>>;

/// One `[executor.NAME]`.
pub struct ExecutorSettings {
    pub name: String,
    pub pool: executor::Settings,
    pub dispatch: Dispatcher,
    /// For the children that have an executor like it.
    pub section: Section,
    origin: Span,
}

/// Reads every section, and adds `default` if it is left out.
pub fn read_executors(table: &mut Table, kinds: &Kinds) -> Result<Vec<ExecutorSettings>> {
    let mut executors =
        table.named_sections("executor", |name, table| read_executor(name, table, kinds))?;
    if executors.iter().all(|executor| executor.name != "default") {
        executors.insert(0, table.defaults(|table| read_executor("default", table, kinds))?);
    }
    Ok(executors)
}

pub fn read_executor(name: &str, table: &mut Table, kinds: &Kinds) -> Result<ExecutorSettings> {
    let word = table.get_or("kind", String::from("tomcat"))?;
    let kind = kinds.get(word.trim()).ok_or_else(|| {
        table.error("kind", format!("cannot be `{word}`"), did_you_mean(&word, &kinds.names()))
    })?;
    let options = Options {
        min_threads: table.get("min_threads")?,
        max_threads: table.get("max_threads")?,
        queue: table.get("queue")?,
        idle_timeout: table.get("idle_timeout")?,
        queue_timeout: table.get("queue_timeout")?,
        core_timeout: table.get("core_timeout")?,
        reserved_threads: table.get("reserved_threads")?,
        max_evict_count: table.get("max_evict_count")?,
        low_threads_threshold: table.get("low_threads_threshold")?,
    };
    let pool = kind.settings(&options);
    let dispatchers = [("all", Dispatcher::All), ("direct", Dispatcher::Direct)];
    Ok(ExecutorSettings {
        name: name.into(),
        pool: pool.map_err(|error| table.span(error.key).error(error.problem, error.fix))?,
        dispatch: table.choice("dispatcher", &dispatchers)?.unwrap_or_default(),
        section: Section::of(table)?,
        origin: table.span("kind"),
    })
}

impl FromValue for Queue {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        if text.trim().eq_ignore_ascii_case("unbounded") {
            return Ok(Self::Unbounded);
        }
        let fix = r#"write how many requests may wait, 0 for direct hand-off, or "unbounded""#;
        text.trim()
            .parse()
            .map(Self::Bounded)
            .map_err(|_| ParseError::new("is not a queue length", fix))
    }
}

/// Executors that are ready to be put in force. Dropping this changes nothing.
pub struct Prepared<'a>(Vec<(&'a ExecutorSettings, Executor)>);

/// Starts the executors that are new, or of a new kind.
pub fn prepare_executors<'a>(
    wanted: &'a [ExecutorSettings],
    lanes: &Executors,
) -> Result<Prepared<'a>> {
    let prepared = wanted.iter().map(|wanted| {
        let present = lanes.get(&wanted.name).map(|lane| lane.executor());
        let executor = match present.filter(|present| present.settings().kind == wanted.pool.kind) {
            Some(present) => present,
            None => Executor::start(&wanted.name, wanted.pool.clone())
                .map_err(|error| wanted.origin.error(error.problem, error.fix))?,
        };
        Ok((wanted, executor))
    });
    prepared.collect::<Result<_>>().map(Prepared)
}

impl Prepared<'_> {
    /// Gives the new lanes. An executor that is replaced drains by itself, once nothing holds it.
    pub fn commit(self, lanes: &Executors) -> Executors {
        let committed = self.0.into_iter().map(|(wanted, executor)| {
            // These settings are valid and of the executor's own kind, so this cannot fail.
            let _ = executor.resize(wanted.pool.clone());
            let lane = match lanes.get(&wanted.name) {
                Some(lane) => {
                    lane.redirect(executor, wanted.dispatch);
                    lane.clone()
                }
                None => Arc::new(NamedExecutor::new(executor, wanted.dispatch)),
            };
            (wanted.name.clone(), lane)
        });
        committed.collect()
    }
}

/// One executor at one instant.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExecutorFigures {
    #[serde(flatten)]
    pub stats: Stats,
    pub dispatcher: Dispatcher,
    /// Requests waiting at a gate, before the executor's queue.
    pub held_back: usize,
    #[serde(skip)]
    pub running: Vec<executor::Running>,
}

impl ExecutorFigures {
    pub fn of(named: &NamedExecutor) -> Self {
        let (dispatcher, held_back) = (named.dispatch(), named.held_back());
        Self { stats: named.stats(), dispatcher, held_back, running: named.executor().running() }
    }
}

//! The conf's `[executor.NAME]` sections.

use super::Dispatcher;
use crate::config::{Document, FromValue, ParseError, Result, Span, Table, did_you_mean};
use crate::executor::{self, Kinds, Options, Queue};

/// One `[executor.NAME]`.
pub struct ExecutorConfig {
    pub name: String,
    pub pool: executor::Settings,
    pub dispatcher: Dispatcher,
    /// For the children that have an executor like it.
    pub section: Document,
    pub(super) span: Span,
}

/// Reads every section, and adds `default` if it is left out.
pub fn read_executors(table: &mut Table, kinds: &Kinds) -> Result<Vec<ExecutorConfig>> {
    let mut executors =
        table.named_sections("executor", |name, table| read_executor(name, table, kinds))?;
    if executors.iter().all(|executor| executor.name != "default") {
        executors.insert(0, table.defaults(|table| read_executor("default", table, kinds))?);
    }
    Ok(executors)
}

pub fn read_executor(name: &str, table: &mut Table, kinds: &Kinds) -> Result<ExecutorConfig> {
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
    Ok(ExecutorConfig {
        name: name.into(),
        pool: pool.map_err(|error| table.span(error.key).error(error.problem, error.fix))?,
        dispatcher: table.choice("dispatcher", &dispatchers)?.unwrap_or_default(),
        section: Document::of(table),
        span: table.span("kind"),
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

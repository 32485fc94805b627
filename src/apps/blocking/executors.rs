//! The executors by name, and changing them while they serve.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::{Dispatcher, ExecutorConfig, NamedExecutor};
use crate::config::Result;
use crate::executor::{Executor, Scheduler, Settings};
use crate::sys::scheduling;

const SCHEDULER: Scheduler = Scheduler {
    is_contended: scheduling::is_contended,
    run_task: scheduling::run_task,
    before_sleep: scheduling::before_worker_sleeps,
};

/// A server's executors. Clones share them, and they outlast reloads.
#[derive(Clone, Default)]
pub struct Executors(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    /// One that a reload has dropped lives on for as long as an app or a task holds it.
    by_name: BTreeMap<String, Weak<NamedExecutor>>,
    configured: Vec<Arc<NamedExecutor>>,
}

impl Executors {
    /// Just this one, under its own name.
    pub fn only(executor: Executor) -> Self {
        let executors = Self::default();
        executors.commit(vec![(executor.clone(), executor.settings(), Dispatcher::All)]);
        executors
    }

    /// A reload may drop an executor while a version that names it is still serving. That version
    /// gets `default`.
    pub fn get(&self, name: &str) -> Arc<NamedExecutor> {
        let configured = &self.0.lock().configured;
        let find = |name| configured.iter().find(|executor| executor.current().name() == name);
        find(name).or_else(|| find("default")).expect("`default` is always there").clone()
    }

    /// Includes those that a reload has dropped, until their work ends.
    pub fn all(&self) -> BTreeMap<String, Arc<NamedExecutor>> {
        let by_name = &self.0.lock().by_name;
        by_name.iter().filter_map(|(name, it)| Some((name.clone(), it.upgrade()?))).collect()
    }

    /// Starts the executors that are new, or of a new kind. Nothing else changes until the closure
    /// is called, which puts them in force.
    pub fn prepare(&self, configs: &[ExecutorConfig]) -> Result<impl FnOnce() + use<>> {
        let (executors, present) = (self.clone(), self.all());
        let mut prepared = Vec::new();
        for ExecutorConfig { name, pool, dispatcher, span, .. } in configs {
            let replaced = present.get(name).map(|present| present.current());
            let executor = match replaced {
                Some(present) if present.settings().kind == pool.kind => present,
                _ => Executor::builder(name, pool.clone())
                    .for_server(scheduling::is_enabled().then_some(&SCHEDULER), replaced.as_ref())
                    .start()
                    .map_err(|error| span.error(error.problem, error.fix))?,
            };
            prepared.push((executor, pool.clone(), *dispatcher));
        }
        Ok(move || executors.commit(prepared))
    }

    fn commit(&self, prepared: Vec<(Executor, Settings, Dispatcher)>) {
        let mut registry = self.0.lock();
        let mut configured = Vec::new();
        for (executor, settings, dispatcher) in prepared {
            // These settings are valid and of the executor's own kind, so this cannot fail.
            let _ = executor.resize(settings);
            let known = registry.by_name.entry(executor.name().into()).or_default();
            let named = known.upgrade().unwrap_or_else(|| NamedExecutor::new(executor.clone()));
            named.replace(executor, dispatcher);
            *known = Arc::downgrade(&named);
            configured.push(named);
        }
        registry.configured = configured;
        registry.by_name.retain(|_, executor| executor.strong_count() > 0);
    }

    /// Answers every request of an expired version that is queued or running, and cuts its streams.
    pub fn abort_expired(&self) {
        self.pools().for_each(|pool| pool.purge());
    }

    /// Drains them all, and logs what is still running at the deadline.
    pub fn shutdown(&self, deadline: Instant) {
        for pool in self.pools() {
            let name = pool.name();
            for stuck in pool.shutdown(deadline.saturating_duration_since(Instant::now())).stuck {
                tracing::warn!("executor {name} did not drain within shutdown_timeout: {stuck}");
            }
        }
    }

    fn pools(&self) -> impl Iterator<Item = Executor> + use<> {
        self.all().into_values().flat_map(|named| named.pools())
    }
}

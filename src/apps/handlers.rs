//! An app whose code runs in this process.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::async_app::RunningAsyncApp;
use super::blocking::{BlockingService, Executors};
use super::builtin::Builtin;
use super::embedded::{NamedInstance, run_as};
use super::root::AppRoot;
use super::{AppFactory, AppMetrics, AppSpec, RunningCode, SharedConfig, StartContext, native};
use crate::api::{Instance, start_app};
use crate::exchange::{InFlight, Service};

/// Where an app's handlers come from.
#[derive(Clone, Serialize, Deserialize)]
pub enum Handlers {
    Builtin(Builtin),
    /// The path of a library.
    Native(OsString),
    #[serde(skip)]
    Embedded(AppFactory),
}

impl Handlers {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Builtin(builtin) => builtin.name(),
            Self::Native(_) => "native",
            Self::Embedded(_) => "embedded",
        }
    }

    /// Runs the app's start hooks, and so blocks.
    pub fn start(
        &self,
        context: &StartContext,
        shared: &SharedConfig,
    ) -> io::Result<Box<dyn RunningCode>> {
        let mut environment = context.environment();
        let AppSpec { name, root, .. } = &context.spec;
        let root = root.as_ref().map(|root| AppRoot::open(name, root)).transpose()?;
        if let Some(root) = &root {
            environment.root = root.path.clone();
        }
        let spec = &context.spec;
        let failed = |error: crate::Error| io::Error::other(error.to_string());
        let factory = match self {
            Self::Builtin(builtin) => builtin.factory(&shared.connector_urls),
            Self::Embedded(factory) => factory.clone(),
            Self::Native(file) => {
                let library = native::load(file.as_ref(), &environment, spec)?;
                if library.is_async() {
                    let start = |host| library.start_service(environment, host);
                    return RunningAsyncApp::start(spec, shared, root, start);
                }
                return Ok(self.running(library.start(environment)?, spec, shared, root));
            }
        };
        let name = Arc::from(&**name);
        match factory {
            AppFactory::Blocking(make) => {
                let started = run_as(&name, || start_app(make(), environment));
                let mut instance = started.map_err(failed)?;
                // The built-in apps log nothing.
                if matches!(self, Self::Embedded(_)) {
                    instance = Box::new(NamedInstance { name, instance });
                }
                Ok(self.running(instance, spec, shared, root))
            }
            AppFactory::Async(start) => RunningAsyncApp::start(spec, shared, root, |host| {
                Ok(Arc::new(run_as(&name, || start(environment, host)).map_err(failed)?))
            }),
        }
    }

    fn running(
        &self,
        instance: Box<dyn Instance>,
        spec: &AppSpec,
        shared: &SharedConfig,
        root: Option<AppRoot>,
    ) -> Box<dyn RunningCode> {
        if spec.async_config.is_set {
            let name = &spec.name;
            tracing::warn!(
                "{name} is not an async app, so `worker_threads` and `max_in_flight` do nothing"
            );
        }
        Box::new(RunningHandlers {
            name: spec.name.clone(),
            executor: spec.executor.clone(),
            executors: shared.executors.clone(),
            is_placeholder: matches!(self, Self::Builtin(Builtin::Welcome)),
            instance: instance.into(),
            _root: root,
        })
    }
}

struct RunningHandlers {
    name: String,
    executor: String,
    executors: Executors,
    /// The welcome page takes no share of the threads from an app beside it.
    is_placeholder: bool,
    instance: Arc<dyn Instance>,
    /// After `instance`, whose stop hooks may use it.
    _root: Option<AppRoot>,
}

impl RunningCode for RunningHandlers {
    fn service(&self, shared: &SharedConfig, in_flight: InFlight) -> Box<dyn Service> {
        Box::new(BlockingService::new(
            &self.name,
            self.instance.clone(),
            shared.executors.get(&self.executor),
            shared.compression.clone(),
            in_flight,
            self.is_placeholder,
        ))
    }

    fn executor(&self) -> Option<String> {
        Some(self.executor.clone())
    }

    fn metrics(&self) -> AppMetrics {
        self.instance.metrics().into()
    }

    fn abort(&self) {
        self.executors.abort_expired();
        self.instance.stop();
    }
}

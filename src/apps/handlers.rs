//! An app whose blocking handlers run in this process.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blocking::{BlockingService, Executors};
use super::builtin::Builtin;
use super::root::AppRoot;
use super::{AppSpec, RunningCode, SharedConfig, StartContext, native};
use crate::api::{App, Instance, start_app};
use crate::exchange::{InFlight, Service};

/// Makes an app that is compiled into the server, each time that it starts.
pub type AppFactory = Arc<dyn Fn() -> App + Send + Sync>;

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
        let failed = |error: crate::Error| io::Error::other(error.to_string());
        let instance = match self {
            Self::Builtin(builtin) => start_app(builtin.app(), environment).map_err(failed)?,
            Self::Native(file) => native::load(file.as_ref(), environment, &context.spec)?,
            Self::Embedded(factory) => start_app(factory(), environment).map_err(failed)?,
        };
        Ok(Box::new(RunningHandlers {
            name: context.spec.name.clone(),
            executor: context.spec.executor.clone(),
            executors: shared.executors.clone(),
            is_placeholder: matches!(self, Self::Builtin(Builtin::Welcome)),
            instance: instance.into(),
            _root: root,
        }))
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

    fn abort(&self) {
        self.executors.abort_expired();
        self.instance.stop();
    }
}

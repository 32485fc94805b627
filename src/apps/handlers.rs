//! An app whose blocking handlers run in this process.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blocking::{NamedExecutor, Runner};
use super::builtin::Builtin;
use super::{RunningCode, SharedConfig, StartContext, native};
use crate::api::{App, Instance};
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
    pub fn start(&self, context: &StartContext) -> io::Result<Box<dyn RunningCode>> {
        let environment = context.environment();
        let instance = match self {
            Self::Builtin(builtin) => builtin.app().start(environment),
            Self::Native(library) => native::load(library.as_ref(), environment),
            Self::Embedded(factory) => factory().start(environment),
        };
        Ok(Box::new(RunningHandlers {
            name: context.spec.name.clone(),
            executor: context.spec.executor.clone(),
            instance: instance.map_err(|error| io::Error::other(error.to_string()))?.into(),
        }))
    }
}

struct RunningHandlers {
    name: String,
    executor: String,
    instance: Arc<dyn Instance>,
}

impl RunningCode for RunningHandlers {
    fn service(&self, shared: &SharedConfig, in_flight: InFlight) -> Box<dyn Service> {
        let lane: &Arc<NamedExecutor> = shared.executor(&self.executor);
        let is_shared = shared.tenants.lock().iter().filter(|it| **it == self.executor).count() > 1;
        Box::new(Arc::new(Runner {
            app: self.name.clone(),
            instance: self.instance.clone(),
            allowance: is_shared.then(|| lane.allowance(&self.name)),
            lane: lane.clone(),
            compression: shared.compression.clone(),
            in_flight,
        }))
    }

    fn executor(&self) -> Option<String> {
        Some(self.executor.clone())
    }

    fn abort(&self) {
        self.instance.stop();
    }
}

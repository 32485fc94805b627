//! An app that is compiled into the server.

use std::fmt::Display;
use std::sync::Arc;

use crate::api::abi::{ForeignHost, ForeignService};
use crate::api::internal::start_service;
use crate::api::service::HttpService;
use crate::api::{App, Context, Environment, Result};

/// Makes the app, each time that it starts.
#[derive(Clone)]
pub enum AppFactory {
    Blocking(Arc<dyn Fn() -> App + Send + Sync>),
    Async(Arc<dyn Fn(Environment, ForeignHost) -> Result<ForeignService> + Send + Sync>),
}

impl AppFactory {
    pub fn blocking(make: impl Fn() -> App + Send + Sync + 'static) -> Self {
        Self::Blocking(Arc::new(make))
    }

    pub fn service<F, S: HttpService, E: Display>(
        make: impl Fn(Arc<Context>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<S, E>>,
    {
        Self::Async(Arc::new(move |environment, host| start_service(&make, environment, host)))
    }
}

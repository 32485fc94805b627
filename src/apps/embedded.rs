//! Names an app that is compiled into the server in what it logs. A library names itself.

use std::sync::Arc;

use crate::api::logging::set_current_app;
use crate::api::{Handler, Instance, MetricsReport, Request, Response, Result};

pub(super) struct NamedInstance {
    pub name: Arc<str>,
    pub instance: Box<dyn Instance>,
}

/// Runs an app's code on this thread.
pub(super) fn run_as<T>(app: &Arc<str>, run: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<str>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            set_current_app(self.0.take());
        }
    }
    let _restore = Restore(set_current_app(Some(app.clone())));
    run()
}

impl Instance for NamedInstance {
    fn metrics(&self) -> MetricsReport {
        self.instance.metrics()
    }

    fn has_route(&self, path: &str) -> bool {
        self.instance.has_route(path)
    }

    fn stop(&self) {
        run_as(&self.name, || self.instance.stop());
    }
}

impl Handler for NamedInstance {
    fn handle(&self, request: &mut Request) -> Result<Response> {
        run_as(&self.name, || self.instance.handle(request))
    }
}

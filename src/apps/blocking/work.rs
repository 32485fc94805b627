//! An async app's blocking work, as tasks on its executor.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use http::StatusCode;
use parking_lot::Mutex;

use super::app::clean_up;
use super::{Executors, NamedExecutor};
use crate::api::Error;
use crate::api::abi::ForeignWork;
use crate::executor::{Class, Outcome, Rejection, Task};

/// Submits for one version of an app.
pub struct WorkSubmitter {
    app: String,
    executor_name: String,
    executors: Executors,
    /// With the app's group. It is set at first use, so that an app with no blocking work takes no
    /// share of the threads from those beside it.
    executor: OnceLock<(Arc<NamedExecutor>, usize)>,
    is_stopped: AtomicBool,
}

impl WorkSubmitter {
    pub fn new(app: &str, executor: &str, executors: &Executors) -> Self {
        Self {
            app: app.into(),
            executor_name: executor.into(),
            executors: executors.clone(),
            executor: OnceLock::new(),
            is_stopped: false.into(),
        }
    }

    pub fn submit(self: &Arc<Self>, work: ForeignWork) {
        let (executor, group) = self.executor.get_or_init(|| {
            let executor = self.executors.get(&self.executor_name);
            let group = executor.register(&self.app);
            (executor, group)
        });
        let task = Arc::new(WorkTask { work: Some(work).into(), submitter: self.clone() });
        match executor.submit(&task, &Class { group: *group, ..Class::default() }) {
            Ok((pool, _)) => pool.wake(),
            // A server that is stopping ends its executors before its apps, whose last work this is.
            Err(Rejection::ShutDown) => clean_up(move || task.run()),
            Err(rejection) => task.refuse(rejection),
        }
    }

    /// Refuses the work that is queued, and replaces the threads of any that hangs.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        if self.executor.get().is_some() {
            self.executors.abort_expired();
        }
    }
}

impl Drop for WorkSubmitter {
    fn drop(&mut self) {
        if let Some((executor, group)) = self.executor.get() {
            executor.unregister(*group);
        }
    }
}

struct WorkTask {
    work: Mutex<Option<ForeignWork>>,
    submitter: Arc<WorkSubmitter>,
}

impl WorkTask {
    fn refuse(&self, rejection: Rejection) {
        let work = self.work.lock().take();
        if let Some(work) = work {
            work.run(Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, rejection.to_string())));
        }
    }
}

impl Task for WorkTask {
    fn run(&self) {
        let work = self.work.lock().take();
        if let Some(work) = work {
            work.run(Ok(()));
        }
    }

    /// A refusal drops the work, whose destructors are app code and may block.
    fn finish(&self, outcome: Outcome) {
        if let Outcome::Refused(rejection) = outcome {
            let task =
                Self { work: self.work.lock().take().into(), submitter: self.submitter.clone() };
            clean_up(move || task.refuse(rejection));
        }
    }

    fn describe(&self) -> String {
        format!("{}: run_blocking", self.submitter.app)
    }

    fn is_obsolete(&self) -> bool {
        self.submitter.is_stopped.load(SeqCst)
    }
}

//! The executor as its users hold it, and the starting of its threads.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::pool::{Pool, ThreadFactory, Wake};
use super::report::{self, Report};
use super::settings::LONGEST_WAIT;
use super::task::Closure;
use super::{Rejection, Running, Settings, SettingsError, Stats, Stopped, Task, Ticket};
use crate::sys::sync;

/// A thread pool. Clones share it; when the last is dropped, it drains in the background.
///
/// Only [`shutdown`](Self::shutdown) waits for anything but a short lock.
#[derive(Clone)]
pub struct Executor(Arc<Owner>);

struct Owner {
    pool: Arc<Pool>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.pool.close();
    }
}

impl Executor {
    /// Starts an executor whose threads are called `NAME-exec-1` and so on.
    pub fn start(name: &str, settings: Settings) -> Result<Self, SettingsError> {
        Self::builder(name, settings).start()
    }

    /// Prepares an executor with its own thread factory or reporting.
    pub fn builder(name: &str, settings: Settings) -> Builder {
        Builder {
            name: name.to_owned(),
            settings,
            thread_factory: Box::new(sync::spawn),
            report_interval: report::DEFAULT_INTERVAL,
            report_sink: Box::new(report::log),
        }
    }

    /// Accepts a task or refuses it, at once. A task refused here is not told so.
    pub fn submit(&self, task: Arc<dyn Task>) -> Result<Ticket, Rejection> {
        self.0.pool.submit(task, Wake::Worker)
    }

    /// Admits a task as [`submit`](Self::submit) does, but wakes no idle thread for it. The caller
    /// owes one [`wake`](Self::wake) for its whole batch.
    pub fn submit_unwoken(&self, task: Arc<dyn Task>) -> Result<Ticket, Rejection> {
        self.0.pool.submit(task, Wake::Nobody)
    }

    /// Sets idle threads going on the tasks submitted so far.
    pub fn wake(&self) {
        self.0.pool.wake();
    }

    /// Withdraws a task that has not started. If true, it is neither run nor finished.
    pub fn cancel(&self, ticket: &Ticket) -> bool {
        self.0.pool.cancel(ticket)
    }

    /// Submits a closure. If it is refused later, as by `queue_timeout`, it is dropped unrun.
    pub fn execute(&self, work: impl FnOnce() + Send + 'static) -> Result<Ticket, Rejection> {
        self.submit(Closure::new(work))
    }

    /// Starts a closure now on a reserved thread, or gives it back. Of the kinds built in, only
    /// `jetty` reserves threads: it sets one aside after each miss, so the first call misses.
    pub fn try_execute<F: FnOnce() + Send + 'static>(&self, work: F) -> Result<(), F> {
        let task = Closure::new(work);
        if self.0.pool.try_submit(task.clone()) {
            return Ok(());
        }
        task.take().map_or(Ok(()), Err)
    }

    /// Its figures now.
    pub fn stats(&self) -> Stats {
        self.0.pool.stats()
    }

    /// What its threads are running, longest running first.
    pub fn running(&self) -> Vec<Running> {
        self.0.pool.running()
    }

    /// Its settings and figures, then a line for each thread.
    pub fn dump(&self) -> String {
        self.0.pool.dump()
    }

    /// The settings in force.
    pub fn settings(&self) -> Settings {
        self.0.pool.settings()
    }

    /// Changes any setting but the kind. Accepted tasks stay, and surplus threads leave as their
    /// tasks end.
    pub fn resize(&self, settings: Settings) -> Result<(), SettingsError> {
        settings.validate()?;
        let kind = self.settings().kind;
        if settings.kind != kind {
            let problem = format!("a running {kind} executor cannot become {}", settings.kind);
            let fix = "start a new executor, then shut this one down";
            return Err(SettingsError::new("kind", problem, fix));
        }
        self.0.pool.resize(settings);
        Ok(())
    }

    /// Refuses new tasks, and waits up to `deadline` for the running and queued ones. Any that
    /// has not started by then is refused, and any still running is interrupted and left behind.
    pub fn shutdown(&self, deadline: Duration) -> Stopped {
        self.0.pool.shutdown(deadline.min(LONGEST_WAIT))
    }

    /// The name it was started with.
    pub fn name(&self) -> &str {
        self.0.pool.name()
    }

    /// Whether both are handles to one pool.
    pub fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executor({}: {})", self.name(), self.settings())
    }
}

/// An executor that has not started yet. See [`Executor::builder`].
#[must_use]
pub struct Builder {
    name: String,
    settings: Settings,
    thread_factory: ThreadFactory,
    report_interval: Duration,
    report_sink: report::Sink,
}

impl Builder {
    /// Makes the worker threads. Given a name and a body, `factory` must either run the body on
    /// a new thread or return an error.
    pub fn thread_factory(
        mut self,
        factory: impl Fn(String, Box<dyn FnOnce() + Send>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        self.thread_factory = Box::new(factory);
        self
    }

    /// Sets the least time between two reports. The default is a minute.
    pub fn report_interval(mut self, interval: Duration) -> Self {
        self.report_interval = interval.min(LONGEST_WAIT);
        self
    }

    /// Sends reports to `sink`, which may block, instead of the log.
    pub fn report_sink(mut self, sink: impl Fn(&Report) + Send + 'static) -> Self {
        self.report_sink = Box::new(sink);
        self
    }

    /// Starts it.
    pub fn start(self) -> Result<Executor, SettingsError> {
        let Self { name, settings, thread_factory, report_interval, report_sink } = self;
        settings.validate()?;
        if name.contains(char::is_control) {
            let problem = format!("the name {name:?} has a control character");
            return Err(SettingsError::new("name", problem, "remove it"));
        }
        let pool = Arc::new(Pool::new(&name, settings, report_interval));
        // Made first, so that an early return closes the pool and so ends its threads.
        let executor = Executor(Arc::new(Owner { pool: pool.clone() }));

        let kept = pool.clone();
        let keeper = Box::new(move || kept.keep(&thread_factory));
        let reporter = Box::new(move || report::run(&pool, &report_sink));
        sync::spawn(format!("{name}-keeper"), keeper)
            .and_then(|()| sync::spawn(format!("{name}-report"), reporter))
            .map_err(|error| {
                let problem = format!("executor {name} cannot start a thread: {error}");
                SettingsError::new("max_threads", problem, "raise the limit on processes or memory")
            })?;
        Ok(executor)
    }
}

//! Starts an async app on a runtime of its own, and stops it.

use std::any::{Any, type_name};
use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use axum::Router;
use tokio::runtime::{Builder, Runtime};

use super::HttpService;
use super::request::RequestBuilder;
use super::routes::{CountedRouter, Patterns};
use super::session_turns::SessionTurns;
use super::task::Dispatcher;
use super::workers::{Workers, current_request_id, lock};
use crate::api::abi::{AsyncApp, AsyncHost, ForeignHost, ForeignService, subscribe_this_thread};
use crate::api::blocking::BlockingExecutor;
use crate::api::logging;
use crate::api::metrics::Registry;
use crate::api::request_id::POLLED_REQUEST;
use crate::api::stop_signal::{Phase, StopSource};
use crate::api::{Context, Environment, Error, Result, fault};

/// How long a stop waits for tasks that hold no signal. Some never end, such as a pool's own.
const TASK_GRACE: Duration = Duration::from_secs(1);
/// How long it then waits for threads that are in the middle of a call.
const THREAD_GRACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Runs `app` to get its service. It blocks, and must not be called from inside a runtime.
pub fn start_service<F, S, E>(
    app: impl FnOnce(Arc<Context>) -> F,
    environment: Environment,
    host: ForeignHost,
) -> Result<ForeignService>
where
    F: Future<Output = Result<S, E>>,
    S: HttpService,
    E: Display,
{
    fault::install_panic_hook();
    POLLED_REQUEST.get_or_init(|| current_request_id);
    let (host, workers) = (Arc::new(host), Arc::default());
    let runtime = build_runtime(&environment.name, &host, &workers)?;
    let (handle, source) = (runtime.handle().clone(), StopSource::default());
    let mut context = Context::new(environment);
    let (runtime, metrics) = (Some(runtime).into(), context.metrics.clone());
    let owner = RuntimeOwner { runtime, source, metrics, timeout: host.stop_timeout() };
    context.set_state(owner.source.clone());
    context.set_state(BlockingExecutor { host: host.clone(), runtime: handle.clone() });
    context.set_state(SessionTurns::new(host.session_wait()));
    let context = Arc::new(context);
    let patterns = Arc::<Patterns>::default();
    let start = async {
        let started = app(context.clone()).await;
        let mut service = started.map_err(|error| Error::internal(format!("{error:#}")))?;
        let router = (&mut service as &mut dyn Any).downcast_mut::<Router>().map(mem::take);
        let router = router.map(|router| CountedRouter::new(router, patterns.clone()));
        if router.is_none() && type_name::<S>() == type_name::<Router>() {
            logging::warn(format_args!(
                "its axum is not 0.8, so `ConnectInfo` and `NestedPath` will fail, and `OriginalUri` \
                 will lack the app's prefix"
            ));
        }
        Ok((router.ok_or(service), RequestBuilder::new(context).await?))
    };
    let (service, builder) = fault::catch(|| handle.block_on(start))?;
    owner.metrics.await_checks();
    Ok(match service {
        Ok(router) => {
            let dispatcher = Dispatcher::new(router, builder, host, handle);
            ForeignService::new(RunningService { dispatcher, workers, patterns, owner })
        }
        Err(other) => {
            let dispatcher = Dispatcher::new(other, builder, host, handle);
            ForeignService::new(RunningService { dispatcher, workers, patterns, owner })
        }
    })
}

fn build_runtime(
    app: &str,
    host: &Arc<ForeignHost>,
    workers: &Arc<Mutex<Workers>>,
) -> io::Result<Runtime> {
    #[cfg(feature = "server")]
    let name = Arc::<str>::from(app);
    let (app, started) = (app.to_owned(), AtomicUsize::new(0));
    let (host, workers) = (host.clone(), workers.clone());
    Builder::new_multi_thread()
        .enable_all()
        .worker_threads(host.worker_threads)
        .thread_name_fn(move || format!("{app}-async-{}", started.fetch_add(1, Relaxed) + 1))
        .on_thread_start(move || {
            fault::log_panics_here();
            subscribe_this_thread();
            #[cfg(feature = "server")]
            crate::api::logging::set_current_app(Some(name.clone()));
            lock(&workers).add_this_thread();
        })
        .on_thread_park(move || host.before_park())
        .build()
}

/// Stops the runtime when it is dropped, as after a start that failed halfway.
struct RuntimeOwner {
    runtime: Mutex<Option<Runtime>>,
    source: StopSource,
    metrics: Arc<Registry>,
    timeout: Duration,
}

impl RuntimeOwner {
    fn stop(&self) {
        let Some(runtime) = lock(&self.runtime).take() else { return };
        self.metrics.stop();
        self.source.advance(Phase::Stopping);
        let since = Instant::now();
        let has_tasks = || since.elapsed() < TASK_GRACE && runtime.metrics().num_alive_tasks() > 0;
        while since.elapsed() < self.timeout && (self.source.is_awaited() || has_tasks()) {
            thread::sleep(POLL_INTERVAL);
        }
        if self.source.is_awaited() {
            let timeout = self.timeout;
            logging::warn(format_args!(
                "a task had not finished after {timeout:?} (stop_timeout), and is ended"
            ));
        }
        runtime.shutdown_timeout(THREAD_GRACE);
    }
}

impl Drop for RuntimeOwner {
    fn drop(&mut self) {
        self.stop();
    }
}

struct RunningService<S> {
    dispatcher: Arc<Dispatcher<S>>,
    workers: Arc<Mutex<Workers>>,
    patterns: Arc<Patterns>,
    owner: RuntimeOwner,
}

impl<S: HttpService> AsyncApp for RunningService<S> {
    fn spawn_task(&self) {
        self.dispatcher.spawn_task();
    }

    fn begin_drain(&self) {
        self.owner.source.advance(Phase::Draining);
    }

    fn stop(&self) {
        // First, since a task may be waiting for its channel to close, and state may hold a signal.
        let (service, entered) =
            (lock(&self.dispatcher.service).take(), self.dispatcher.runtime.enter());
        fault::contain("dropping the service", || drop(service));
        drop(entered);
        self.owner.stop();
    }

    fn sample(&self) -> Vec<u8> {
        let mut sample = lock(&self.workers).sample(&self.dispatcher.runtime.metrics());
        sample.panicked = self.dispatcher.panicked.load(Relaxed);
        serde_json::to_vec(&sample).expect("it has only numbers and text")
    }

    fn metrics(&self) -> Vec<u8> {
        self.owner.metrics.report(self.patterns.iter()).to_json()
    }
}

//! A server's life: start, reload and shutdown.
//!
//! Start and reload both do everything that can fail first, and only then change anything.
//! Neither holds a lock while it waits for apps, so a shutdown never waits for one to start.

use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::connectors::{self, Connectors};
use super::executors::{self, Executors};
use super::settings::Settings;
use super::{ConfSource, ServerError, admin, housekeeping};
use crate::apps::files;
use crate::connector::{Address, ConnectorContext, IoThreads};
use crate::deploy::{AppFactory, AppName, Deployer, Facilities, Plan, WorkFolder};
use crate::routing::filters::Filters;
use crate::sessions::Sessions;
use crate::sys;
use crate::telemetry::{self, Telemetry};

/// The least time that stop hooks get, when draining has used up the rest.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What the conf in force gave. A reload replaces it whole.
pub(super) struct InForce {
    pub settings: Settings,
    pub lanes: Executors,
    filters: Arc<Filters>,
}

impl InForce {
    fn plan(&self) -> Plan {
        Plan {
            settings: self.settings.deploy.clone(),
            lanes: self.lanes.clone(),
            filters: self.filters.clone(),
            compression: self.settings.compression.clone(),
            provisions: self.settings.provisions(),
        }
    }
}

/// A connector, as it is shown.
pub(super) struct Endpoint {
    pub name: String,
    pub address: Address,
    pub is_tls: bool,
    pub connections: usize,
    pub max_connections: usize,
}

pub(super) struct Running {
    pub source: ConfSource,
    pub started: Instant,
    pub in_force: ArcSwap<InForce>,
    pub deployer: Arc<Deployer>,
    pub sessions: Arc<Sessions>,
    pub services: ConnectorContext,
    embedded: Vec<AppName>,
    work: Arc<WorkFolder>,
    admin_services: OnceLock<ConnectorContext>,
    connectors: Mutex<Connectors>,
    is_starting: AtomicBool,
    is_stopping: AtomicBool,
    /// Held while the conf in force changes. Nothing that answers the admin port's reads waits for
    /// it. Until the apps have started it holds the public ports, whose clients wait in the backlog.
    changing: Mutex<Option<connectors::Prepared>>,
}

impl Running {
    /// Binds every port, opens the admin port, and begins to start the apps.
    pub fn begin_start(
        source: ConfSource,
        embedded: BTreeMap<AppName, AppFactory>,
    ) -> Result<Arc<Self>, ServerError> {
        let embedded_names: Vec<AppName> = embedded.keys().cloned().collect();
        let settings = source.read(&embedded_names)?;
        let telemetry = Arc::new(Telemetry::default());
        let mut connectors = Connectors::inheriting(sys::inherited_sockets());
        let mut listeners = connectors.prepare(&settings)?;
        let admin_listener = listeners.take_admin()?;
        telemetry::install_log(&settings.log)?;
        telemetry.install_access_log(telemetry.prepare_access_log(settings.access_log.as_ref())?);
        files::set_cache_size(settings.file_cache_size as _);
        let lanes =
            executors::prepare(&settings.executors, &Executors::new())?.commit(&Executors::new());
        let sessions = Arc::new(Sessions::open(settings.sessions.clone(), &settings.work)?);
        let work = Arc::new(WorkFolder::new(settings.work.clone()));
        let io_threads = Arc::new(IoThreads::start("io", settings.io_thread_count())?);
        let services = ConnectorContext { io_threads, dispatcher: Arc::default(), telemetry };
        let filters = Arc::new(Filters::new(&settings.filters, None));
        let in_force = Arc::new(InForce { settings, lanes, filters });
        let facilities = Facilities {
            dispatcher: services.dispatcher.clone(),
            telemetry: services.telemetry.clone(),
            sessions: sessions.clone(),
            work: work.clone(),
            embedded,
        };
        let running = Arc::new(Self {
            source,
            started: Instant::now(),
            deployer: Deployer::start(facilities, in_force.plan())?,
            in_force: ArcSwap::new(in_force),
            sessions,
            services,
            embedded: embedded_names,
            work,
            admin_services: OnceLock::new(),
            connectors: Mutex::new(connectors),
            is_stopping: AtomicBool::new(false),
            is_starting: AtomicBool::new(true),
            changing: Mutex::new(Some(listeners)),
        });
        running.open_connectors(admin_listener)?;
        housekeeping::start(&running)?;
        Ok(running)
    }

    /// Opens the public ports, once every app has started or failed. A shutdown cuts it short.
    pub fn finish_start(self: &Arc<Self>) -> Result<(), ServerError> {
        if self.is_starting() {
            self.deployer.await_starts();
        }
        let mut changing = self.changing.lock();
        if let Some(listeners) = changing.take() {
            self.open_connectors(listeners)?;
            self.is_starting.store(false, SeqCst);
            self.log_warnings();
        }
        Ok(())
    }

    pub fn reload(self: &Arc<Self>) -> Result<(), ServerError> {
        self.finish_start()?;
        let in_force = self.apply_conf()?;
        self.deployer.catch_up();
        for executor in &in_force.settings.executors {
            tracing::info!("reloaded: executor {} is {}", executor.name, executor.pool);
        }
        Ok(())
    }

    fn apply_conf(self: &Arc<Self>) -> Result<Arc<InForce>, ServerError> {
        let _changing = self.changing.lock();
        if self.is_stopping() {
            return Err(ServerError("the server is stopping".into()));
        }
        let (present, telemetry) = (self.in_force.load_full(), &self.services.telemetry);
        let settings = self.source.read(&self.embedded)?;
        let listeners = self.connectors().prepare(&settings)?;
        let access_log = telemetry.prepare_access_log(settings.access_log.as_ref())?;
        let executors = executors::prepare(&settings.executors, &present.lanes)?;
        telemetry::install_log(&settings.log)?;

        telemetry.install_access_log(access_log);
        files::set_cache_size(settings.file_cache_size as _);
        let lanes = executors.commit(&present.lanes);
        warn_of_fixed_keys(&present.settings, &settings);
        let filters = Arc::new(Filters::new(&settings.filters, Some(&present.filters)));
        let in_force = Arc::new(InForce { settings, lanes, filters });
        self.in_force.store(in_force.clone());
        self.deployer.replan(in_force.plan());
        self.open_connectors(listeners)?;
        self.log_warnings();
        Ok(in_force)
    }

    /// Fails readiness, stops accepting, drains, stops apps, saves sessions and flushes logs.
    pub fn shut_down(&self) {
        self.is_stopping.store(true, SeqCst);
        let mut changing = self.changing.lock();
        let in_force = self.in_force.load_full();
        // No load balancer has to notice the end of a server that was never ready.
        if changing.take().is_none() {
            std::thread::sleep(in_force.settings.shutdown_delay);
        }
        let deadline = Instant::now() + in_force.settings.shutdown_timeout;
        let draining = self.connectors().begin_drain(|name| name != admin::NAME, deadline);
        self.deployer.begin_shutdown();
        draining.iter().for_each(|connector| connector.await_drained(deadline));
        for (name, lane) in &in_force.lanes {
            let stopped =
                lane.executor().shutdown(deadline.saturating_duration_since(Instant::now()));
            for stuck in stopped.stuck {
                tracing::warn!("executor {name} did not drain within shutdown_timeout: {stuck}");
            }
        }
        self.deployer.finish_shutdown(deadline.max(Instant::now() + LAST_WORDS));
        if let Err(error) = self.sessions.close() {
            tracing::error!("the latest changes to sessions were not saved: {error}");
        }
        self.work.clear();
        // Whoever watches the admin port sees the drain to its end, and is then simply cut off.
        self.connectors().begin_drain(|_| true, Instant::now());
        self.services.telemetry.flush();
        tracing::info!("stopped");
        telemetry::flush_log();
    }

    pub fn is_starting(&self) -> bool {
        self.is_starting.load(SeqCst)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let connectors = self.connectors();
        let endpoints = connectors.open.iter().map(|connector| {
            let rules = connector.config();
            Endpoint {
                name: rules.settings.name.clone(),
                address: connector.address().clone(),
                is_tls: rules.identity.is_some(),
                connections: connector.connections(),
                max_connections: rules.max_connections,
            }
        });
        endpoints.collect()
    }

    /// Picks up renewed certificates.
    pub fn refresh_certificates(&self) {
        let rules: Vec<_> =
            self.connectors().open.iter().map(|connector| connector.config()).collect();
        rules
            .iter()
            .filter_map(|rules| rules.identity.as_ref())
            .for_each(|identity| identity.refresh());
    }

    fn open_connectors(
        self: &Arc<Self>,
        listeners: connectors::Prepared,
    ) -> Result<(), ServerError> {
        let settings = &self.in_force.load_full().settings;
        if settings.admin.is_some() && self.admin_services.get().is_none() {
            let services = admin::start(Arc::downgrade(self))?;
            self.admin_services.get_or_init(|| services);
        }
        let services = |name: &str| {
            self.admin_services
                .get()
                .filter(|_| name == admin::NAME)
                .unwrap_or(&self.services)
                .clone()
        };
        let deadline = Instant::now() + settings.shutdown_timeout;
        Ok(self.connectors().commit(listeners, services, deadline)?)
    }

    fn log_warnings(&self) {
        for warning in self.in_force.load().settings.warnings() {
            tracing::warn!("{warning}");
        }
    }

    fn connectors(&self) -> MutexGuard<'_, Connectors> {
        self.connectors.lock()
    }
}

fn warn_of_fixed_keys(present: &Settings, next: &Settings) {
    let is_rewritten = present.io_threads != next.io_threads;
    let fixed = [
        ("io_threads", is_rewritten && present.io_thread_count() != next.io_thread_count()),
        ("work", present.work != next.work),
        ("[sessions]", present.sessions != next.sessions),
    ];
    for (key, _) in fixed.iter().filter(|(_, is_changed)| *is_changed) {
        tracing::warn!("the change to {key} takes effect at the next start");
    }
}

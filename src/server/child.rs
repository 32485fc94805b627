//! The process of an isolated app: a server of one app, one executor and one private connector.
//!
//! It listens only once the app has started. It stops only when the server says so: a signal to
//! the whole service is the server's to act on, which needs its children until it has drained.

use std::collections::{HashSet, VecDeque};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use futures_util::future::LocalBoxFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::executors::{self, Executors};
use super::trimmer::Trimmer;
use crate::api::{Environment, Instance, PublicFiles};
use crate::apps::blocking::{Dispatcher, Runner};
use crate::apps::builtin;
use crate::apps::files::{self, PublicFolder};
use crate::apps::native;
use crate::apps::process::isolation::{
    self, Call, Code, Figures, Folder, Line, RemoteSessions, Setup, Tuning,
};
use crate::config::Document;
use crate::connector::{self, Connector, ConnectorContext, IoThreads, Listener, LoadedConfig};
use crate::exchange::compress;
use crate::exchange::{Drain, Exchange, Response, Service};
use crate::executor::Kinds;
use crate::routing::{Mount, RoutingTable};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// How often a stop looks whether the last handler has returned.
const GLANCE: Duration = Duration::from_millis(2);
/// How many paths of `public/` are looked at for the server to serve by itself.
const MOST_PUBLIC_PATHS: usize = 10_000;

/// The server has applied its own connector's limits already, so these are out of the way.
const CONNECTOR: &str = r#"
acceptor_threads = 1
keep_alive_timeout = "365d"
body_timeout = "365d"
write_timeout = "365d"
max_head_size = "408KiB"
encoded_slash = "keep"
http2 = false
"#;

/// Serves the app that the server behind `folder` describes, until that server stops it.
pub(crate) fn run(folder: &Path) -> Result {
    // The kernel would call it `exe`, after the link that it was started through.
    rustix::thread::set_name(c"quaycat-app")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut terminate = runtime.block_on(async { listen_for_signals() })?;
    let mut pause = async || tokio::time::timeout(REPORT_INTERVAL, terminate.recv()).await.is_ok();
    serve(folder, || runtime.block_on(pause()))
}

/// Gives SIGTERM. The others only cease to be fatal.
fn listen_for_signals() -> Result<Signal> {
    for ignored in [libc::SIGINT, libc::SIGHUP, libc::SIGXFSZ] {
        drop(signal(SignalKind::from_raw(ignored))?);
    }
    Ok(signal(SignalKind::terminate())?)
}

/// `pause` waits until a report is due, and says whether SIGTERM came first.
fn serve(path: &Path, mut pause: impl FnMut() -> bool) -> Result {
    let folder = Folder::open(path)?;
    isolation::forward_log(&folder)?;
    let mut server = Line::open(&folder)?;
    let (setup, tuning) = server.call(&Call::Setup)?;
    let mut tenant = Tenant::start(setup, tuning, RemoteSessions::new(Folder::open(path)?))?;
    server.call::<()>(&Call::Unclaimed(tenant.unclaimed_paths()))?;
    tenant.report(&mut server)?;
    let _connector = listen(&folder, tenant.services.clone())?;
    let mut trimmer = Trimmer::new();
    while !(pause() && server.call(&Call::MayStop)?) {
        tenant.report(&mut server)?;
        trimmer.trim_if_quiet(&tenant.services.telemetry);
    }
    tenant.stop();
    Ok(())
}

fn listen(folder: &Folder, services: ConnectorContext) -> Result<Connector> {
    let document = Document::parse("the private connector", CONNECTOR, PathBuf::new())?;
    let mut settings =
        document.read(|table| connector::ConnectorConfig::read("child", table, 0))?;
    settings.listen = connector::Address::Unix(folder.requests());
    let listener = Listener::open(&settings, false, &mut Vec::new())?;
    Ok(Connector::start(listener, LoadedConfig::load(&settings)?, services)?)
}

/// The app, and what it runs on.
struct Tenant {
    setup: Setup,
    tuning: Tuning,
    instance: Arc<dyn Instance>,
    lanes: Executors,
    services: ConnectorContext,
    drain: Drain,
}

impl Tenant {
    fn start(setup: Setup, tuning: Tuning, sessions: RemoteSessions) -> Result<Self> {
        isolation::set_log_level(&tuning.log_level);
        let io_threads = Arc::new(IoThreads::start("io", tuning.io_threads)?);
        let public = open_files(&setup, &compress::CompressionConfig::default())?;
        let environment = Environment {
            name: setup.name.clone(),
            context_path: setup.context_path.clone(),
            params: setup.params.clone(),
            root: setup.root.clone().into(),
            data_dir: setup.data_dir.clone().into(),
            temp_dir: setup.temp_dir.clone().into(),
            sessions: Arc::new(sessions),
            public: public.map(|files| files as Arc<dyn PublicFiles>),
        };
        let instance = match &setup.code {
            Code::Library(library) => native::load(library.as_ref(), environment),
            Code::Builtin(name) => {
                let app = builtin::APPS.into_iter().find(|app| app.name == name);
                (app.ok_or("there is no such built-in app")?.make)().start(environment)
            }
        };
        let mut tenant = Self {
            setup,
            tuning,
            instance: instance.map_err(|error| error.to_string())?.into(),
            lanes: Executors::new(),
            services: ConnectorContext {
                io_threads,
                dispatcher: Arc::default(),
                telemetry: Arc::default(),
            },
            drain: Drain::default(),
        };
        tenant.apply_tuning()?;
        Ok(tenant)
    }

    /// Sends the executor's figures, and takes up any change of settings.
    fn report(&mut self, server: &mut Line) -> Result {
        let lane = &self.lanes[&self.setup.executor];
        let figures = Figures {
            stats: lane.stats(),
            is_direct: lane.dispatch() == Dispatcher::Direct,
            held_back: lane.held_back(),
            running: lane.executor().running(),
        };
        let tuning = server.call(&Call::Report(Box::new(figures)))?;
        if tuning != self.tuning {
            self.tuning = tuning;
            if let Err(error) = self.apply_tuning() {
                tracing::error!("{} keeps its old settings: {error}", self.setup.name);
            }
        }
        Ok(())
    }

    fn apply_tuning(&mut self) -> Result {
        let Self { setup, tuning, .. } = &*self;
        let kinds = Kinds::default();
        let wanted =
            [tuning.executor.read(|table| executors::read_one(&setup.executor, table, &kinds))?];
        let compression = tuning.compression.read(compress::CompressionConfig::read)?;
        let lanes = executors::prepare(&wanted, &self.lanes)?.commit(&self.lanes);
        isolation::set_log_level(&tuning.log_level);
        let runner = Runner {
            app: setup.name.clone(),
            instance: self.instance.clone(),
            lane: lanes[&setup.executor].clone(),
            allowance: None,
            compression,
            in_flight: self.drain.guard(),
        };
        let service = Box::new(FromServer(Box::new(Arc::new(runner))));
        let mut table = RoutingTable::default();
        table.default_host.add(Mount {
            name: setup.name.clone(),
            context_path: setup.context_path.clone(),
            counters: self.services.telemetry.app_counters(&setup.name),
            // The server enforces the limit.
            max_body_size: u64::MAX,
            index_files: Default::default(),
            service,
        });
        self.services.dispatcher.publish(table);
        self.lanes = lanes;
        Ok(())
    }

    /// The files and folders of `public/` that need nothing from the app, the shallowest first.
    fn unclaimed_paths(&self) -> HashSet<String> {
        let public = Path::new(&self.setup.root).join("public");
        let mut paths = Vec::new();
        let mut folders = VecDeque::from_iter(self.setup.files.as_ref().map(|_| "/".to_owned()));
        while let Some(folder) = folders.pop_front().filter(|_| paths.len() < MOST_PUBLIC_PATHS) {
            let entries = fs::read_dir(public.join(&folder[1..])).into_iter().flatten().flatten();
            for entry in entries.take(MOST_PUBLIC_PATHS - paths.len()) {
                let path = format!("{folder}{}", entry.file_name().display());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push_back(format!("{path}/"));
                }
                paths.push(path);
            }
            paths.push(folder);
        }
        paths.into_iter().filter(|path| !self.instance.has_route(path)).collect()
    }

    /// Runs the stop hooks once nothing uses the app. The server kills a child that takes too long.
    fn stop(self) {
        self.services.dispatcher.publish(RoutingTable::default());
        self.drain.begin();
        while Arc::strong_count(&self.instance) > 1 {
            thread::sleep(GLANCE);
        }
    }
}

/// A restart finds no `public/` if the app's folder has been removed since it was deployed.
fn open_files(
    setup: &Setup,
    compression: &compress::CompressionConfig,
) -> Result<Option<Arc<PublicFolder>>> {
    let public = Path::new(&setup.root).join("public");
    let Some(section) = setup.files.as_ref().filter(|_| public.is_dir()) else { return Ok(None) };
    let settings = section.read(files::FilesConfig::read)?;
    Ok(Some(Arc::new(PublicFolder::open(&public, settings, compression.clone())?)))
}

/// Undoes the hop from the server on the way in, and hands files back to it on the way out.
struct FromServer(Box<dyn Service>);

impl Service for FromServer {
    fn call(&self, mut exchange: Box<Exchange>) -> LocalBoxFuture<'_, crate::Result<Response>> {
        Box::pin(async {
            isolation::envelope::open(&mut exchange)?;
            isolation::public_file::encode(self.0.call(exchange).await?)
        })
    }
}

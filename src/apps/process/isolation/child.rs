//! One version of an isolated app, as the server holds it.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::LocalBoxFuture;

use super::hub::{Desk, Hub};
use super::{Code, Figures, Folder, Settings, Setup, Tuning, envelope, public_file};
use crate::api::{Result, SessionStore};
use crate::apps::process::ProcessSpec;
use crate::apps::process::ProcessStatus;
use crate::apps::process::Supervisor;
use crate::apps::proxy::Proxy;
use crate::connector::Address;
use crate::exchange::{Exchange, InFlight, Response, Service};

/// Makes this program a child. The app's name, for `ps`, and the private folder follow it.
pub const SUBCOMMAND: &str = "isolated";

/// This very program, even if its file has since been replaced or removed.
const THIS_PROGRAM: &str = "/proc/self/exe";

/// A child that has not reported for this long is not waited for.
const SILENCE: Duration = Duration::from_secs(5);

static ARE_CHILDREN_ALLOWED: AtomicBool = AtomicBool::new(false);

/// Declares that this program understands [`SUBCOMMAND`]. Any other would only start itself again.
pub fn allow_children() {
    ARE_CHILDREN_ALLOWED.store(true, SeqCst);
}

/// An app's supervised process. Dropping it runs the app's stop hooks, and blocks until it is gone.
pub struct Child {
    /// First, so that the process has stopped before the rest goes.
    supervisor: Supervisor,
    proxy: Proxy,
    hub: Hub,
    _folder: Folder,
}

impl Child {
    /// Starts the process, and blocks until the app has started. `scratch` must outlive it.
    pub fn start(
        mut setup: Setup,
        tuning: Tuning,
        sessions: Arc<dyn SessionStore>,
        settings: &Settings,
        scratch: &Path,
    ) -> io::Result<Self> {
        if !ARE_CHILDREN_ALLOWED.load(SeqCst) {
            return Err(io::Error::other(
                "isolation = \"process\" needs the `quaycat` command, and this server is inside \
                 another program: remove the key, or run the app under `quaycat run` and name \
                 that as its `upstream`",
            ));
        }
        let path = scratch.join("child");
        DirBuilder::new().mode(0o700).create(&path)?;
        // A restart must run what was deployed, whatever has become of the original.
        if let Code::Library(library) = &mut setup.code {
            let copy = path.join(Path::new(library).file_name().unwrap_or_default());
            fs::copy(&library, &copy)?;
            *library = copy.into();
        }
        let (app, folder) = (setup.name.clone(), Folder::open(&path)?);
        let desk = Desk {
            setup,
            sessions,
            tuning: ArcSwap::from_pointee(tuning),
            is_stopping: AtomicBool::new(false),
            unclaimed: Arc::default(),
            report: ArcSwap::from_pointee((Figures::default(), Instant::now())),
        };
        let hub = Hub::start(&folder, desk)?;
        let (name, address) = (app.clone(), Address::Unix(folder.requests()));
        let supervisor = Supervisor::start(&app, settings.supervision, move || {
            let mut command = Command::new(THIS_PROGRAM);
            command.arg0("quaycat").args([SUBCOMMAND, "--", &name]).arg(&path).stdin(Stdio::null());
            Ok(ProcessSpec { command, address: address.clone() })
        })?;
        let proxy =
            Proxy::to_child(&app, supervisor.endpoint(), settings.limits.clone(), envelope::seal);
        Ok(Self { supervisor, proxy, hub, _folder: folder })
    }

    pub fn status(&self) -> ProcessStatus {
        self.supervisor.status()
    }

    /// The child as a service.
    pub fn service(&self, in_flight: InFlight) -> Box<dyn Service> {
        let proxy = self.proxy.service(in_flight);
        Box::new(ChildService { proxy, unclaimed: self.hub.desk.unclaimed.clone() })
    }

    /// The child takes this up at its next report.
    pub fn tune(&self, tuning: Tuning) {
        self.hub.desk.tuning.store(Arc::new(tuning));
    }

    /// What reports call its executor.
    pub fn executor(&self) -> &str {
        &self.hub.desk.setup.executor
    }

    /// As last reported. Requests go on ageing, so those of a frozen child are seen to be stuck.
    pub fn figures(&self) -> Figures {
        let (mut figures, reported) = (**self.hub.desk.report.load()).clone();
        figures.running.iter_mut().for_each(|running| running.age += reported.elapsed());
        figures
    }

    /// Whether a handler is at work, perhaps for a client that has left.
    pub fn is_busy(&self) -> bool {
        let (figures, reported) = &**self.hub.desk.report.load();
        figures.stats.submitted_count > 0 && reported.elapsed() < SILENCE
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.hub.desk.is_stopping.store(true, SeqCst);
    }
}

struct ChildService {
    proxy: Box<dyn Service>,
    /// The paths of `public/` that none of the app's routes and filters wants.
    unclaimed: Arc<ArcSwap<HashSet<String>>>,
}

impl Service for ChildService {
    fn call(&self, exchange: Box<Exchange>) -> LocalBoxFuture<'_, Result<Response>> {
        let head = exchange.head.clone();
        let response = self.proxy.call(exchange);
        Box::pin(async { public_file::decode(response.await?, head) })
    }

    fn has_route(&self, path: &str) -> bool {
        !self.unclaimed.load().contains(path)
    }
}

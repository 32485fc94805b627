//! The admin port: an app with its own I/O thread and executor, so it answers when others are full.
//!
//! Whatever may be slow (a command, a password's hash) first takes one of a few [`Seats`]. There
//! are fewer seats than threads, so figures and health always find a thread.

mod access;
mod census;
mod dashboard;
mod health;
mod manager;
mod metrics;
mod provenance;
mod status;

use std::io;
use std::sync::{Arc, Weak};

use http::StatusCode;
use tokio::sync::Semaphore as Seats;

use self::access::{Doorman, Need};
use self::census::Census;
use self::manager::Manager;
use self::status::Status;
use super::admin_config::{ADMIN, AdminConfig};
use super::state::ServerState;
use crate::api::{App, Error, Request, Response, ResponseExt, Result, reply};
use crate::apps::blocking::{Dispatcher, NamedExecutor};
use crate::apps::{AppSpec, Handlers, SharedConfig, StartContext, WebApp};
use crate::connector::{ConnectorContext, IoThreads};
use crate::executor::{Executor, Kinds, Options};
use crate::routing::RoutingTable;

const COMMAND_SEATS: usize = 64;
const PASSWORD_SEATS: usize = 32;
const THREADS: usize = COMMAND_SEATS + PASSWORD_SEATS + 32;
const LARGEST_UPLOAD: u64 = 1 << 30;

/// Starts what the admin connector needs.
pub(super) fn start(server: &Arc<ServerState>) -> io::Result<(ConnectorContext, WebApp)> {
    let options =
        Options { min_threads: Some(0), max_threads: Some(THREADS), ..Options::default() };
    let kind = Kinds::default().get("tomcat").ok_or(io::ErrorKind::NotFound)?;
    let executor = kind.settings(&options).and_then(|settings| Executor::start(ADMIN, settings));
    let executor = executor.map_err(io::Error::other)?;
    let admin = Arc::new(Admin {
        server: Arc::downgrade(server),
        doorman: Doorman::new(Seats::new(PASSWORD_SEATS)),
        commands: Seats::new(COMMAND_SEATS),
        census: Arc::new(Census::new(executor.clone())),
        manager: Manager::default(),
    });
    let executor = Arc::new(NamedExecutor::new(executor, Dispatcher::All));
    let executors = [(ADMIN.into(), executor)].into();
    let shared = SharedConfig { executors, max_body_size: LARGEST_UPLOAD, ..Default::default() };
    let spec = AppSpec { name: ADMIN.into(), executor: ADMIN.into(), ..AppSpec::default() };
    // It opens no session, and no app's name starts with a dot.
    let sessions = server.sessions.store(".admin", Default::default());
    let start = StartContext::new(spec, None, sessions, &shared, None)?;
    let code = Handlers::Embedded(Arc::new(move || app(admin.clone()))).start(&start)?;
    let app = WebApp::new(start, Some(code));
    let io_threads = Arc::new(IoThreads::start("admin-io", 1)?);
    let context =
        ConnectorContext { io_threads, mapper: Arc::default(), telemetry: Arc::default() };
    let mut table = RoutingTable::default();
    table.default_host.add(app.mount(&shared, &context.telemetry));
    context.mapper.publish(table);
    Ok((context, app))
}

fn app(admin: Arc<Admin>) -> App {
    dashboard::add_to(App::new())
        .state(admin)
        .filter("/*", |request, next| {
            provenance::shield_reply(request);
            let (admin, server) = Admin::of(request)?;
            let need = need_of(request.path());
            if let Some(need) = need {
                let current = server.current.load_full();
                let settings = current.config.admin.as_ref().ok_or_else(closed)?;
                admin.doorman.admit(request, settings, need)?;
            }
            let is_command = need.is_some_and(|need| need >= Need::Inspect);
            let seat = is_command.then(|| admin.commands.try_acquire()).transpose();
            let _seat = seat.map_err(|_| unavailable("too many commands are under way"))?;
            next.run(request)
        })
        .get("/health", health::ready)
        .get("/health/live", health::live)
        .get("/health/ready", health::ready)
        .get("/status", |request| {
            let json = serde_json::to_vec_pretty(&Admin::status(request)?)?;
            reply::text(json).with_header("content-type", "application/json")
        })
        .get("/metrics", |request| {
            let text = metrics::render(&Admin::status(request)?);
            reply::text(text).with_header("content-type", metrics::CONTENT_TYPE)
        })
        .post("/reload", reload)
        .servlet("/manager/text/*", |request| {
            let (admin, server) = Admin::of(request)?;
            admin.manager.answer(request, &server)
        })
}

/// `None` for what anybody may ask.
fn need_of(path: &str) -> Option<Need> {
    match path.strip_prefix("/manager/text/") {
        Some(command) if manager::only_reads(command) => Some(Need::Inspect),
        _ if path.starts_with("/manager") || path == "/reload" => Some(Need::Change),
        _ if matches!(path, "/health" | "/health/live" | "/health/ready") => None,
        _ => Some(Need::Watch),
    }
}

fn reload(request: &mut Request) -> Result<Response> {
    let (_, server) = Admin::of(request)?;
    tracing::info!("{} asked for a reload", access::user_name(request));
    Ok(match server.reload() {
        Ok(()) => reply::text("OK - Reloaded\n"),
        Err(error) => {
            tracing::error!("not reloaded: {error}");
            reply::text(format!("FAIL - Not reloaded: {error}\n"))
                .with_status(StatusCode::UNPROCESSABLE_ENTITY)
        }
    })
}

struct Admin {
    server: Weak<ServerState>,
    doorman: Doorman,
    commands: Seats,
    census: Arc<Census>,
    manager: Manager,
}

impl Admin {
    fn of(request: &Request) -> Result<(Arc<Self>, Arc<ServerState>)> {
        let admin = Arc::clone(&*request.state::<Arc<Self>>()?);
        let server = admin.server.upgrade().ok_or_else(closed)?;
        Ok((admin, server))
    }

    fn status(request: &Request) -> Result<Status> {
        let (admin, server) = Self::of(request)?;
        Ok(Status::of(&server, &admin.census))
    }
}

fn closed() -> Error {
    unavailable("the admin port is closing")
}

fn unavailable(reason: &str) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, reason)
}

//! The admin port. It has its own I/O thread and executor, so it answers when all others are full.

mod status;

use std::io;
use std::sync::{Arc, Weak};

use http::StatusCode;

use super::running::Running;
use crate::api::{Error, Handler, Instance, Request, Response, Result};
use crate::bridge::{Dispatch, Lane, Runner};
use crate::config::{self, Table};
use crate::connector::{self, IoThreads, Services};
use crate::dispatch::{self, Dispatcher, Mount, Target};
use crate::executor::{Executor, Kinds, Options};
use crate::observe::Recorder;

pub(super) const NAME: &str = "admin";

/// `[admin]`.
pub(super) struct Settings {
    pub connector: connector::Settings,
}

impl Settings {
    /// `None` if the port is turned off.
    pub fn read(table: &mut Table) -> config::Result<Option<Self>> {
        let settings = Self { connector: connector::Settings::read(NAME, table, 8081)? };
        Ok(table.get_or("enabled", true)?.then_some(settings))
    }
}

/// Starts what the admin connector needs.
pub(super) fn start(server: Weak<Running>) -> io::Result<Services> {
    let options = Options { min_threads: Some(0), max_threads: Some(16), ..Options::default() };
    let kind = Kinds::default().get("tomcat").ok_or(io::ErrorKind::NotFound)?;
    let executor = kind.settings(&options).and_then(|settings| Executor::start(NAME, settings));
    let runner = Runner {
        app: NAME.into(),
        instance: Arc::new(Admin { server }),
        lane: Arc::new(Lane::new(executor.map_err(io::Error::other)?, Dispatch::All)),
        allowance: None,
        compression: Default::default(),
    };
    let recorder = Arc::new(Recorder::default());
    let mut table = dispatch::Table::default();
    table.default_host.add(Mount {
        name: NAME.into(),
        context_path: String::new(),
        meter: recorder.meter(NAME),
        max_body_size: 1 << 30,
        target: Target::Local { runner: Some(Arc::new(runner)), files: None },
        retirement: Arc::default(),
    });
    let dispatcher = Arc::new(Dispatcher::default());
    dispatcher.publish(table);
    Ok(Services { io_threads: Arc::new(IoThreads::start("admin-io", 1)?), dispatcher, recorder })
}

struct Admin {
    server: Weak<Running>,
}

impl Handler for Admin {
    fn handle(&self, request: &mut Request) -> Result<Response> {
        let server =
            self.server.upgrade().ok_or(Error::from_status(StatusCode::SERVICE_UNAVAILABLE))?;
        match request.path() {
            "/status" => {
                let json = serde_json::to_vec_pretty(&status::of(&server))?;
                Ok(http::Response::builder()
                    .header("content-type", "application/json")
                    .body(json.into())?)
            }
            _ => Err(Error::from_status(StatusCode::NOT_FOUND)),
        }
    }
}

impl Instance for Admin {
    fn claims(&self, _: &str) -> bool {
        true
    }
}

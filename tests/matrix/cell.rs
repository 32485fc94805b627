//! One way to run and reach the probe app, and a server that is set up that way.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::client::{Call, Client, Protocol};
use crate::support::{Reply, Server, Site};

#[derive(Clone, Copy)]
pub struct Cell {
    pub kind: AppKind,
    pub protocol: Protocol,
    pub executor: Executor,
}

#[derive(Clone, Copy)]
pub enum AppKind {
    InProcess,
    Isolated,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Executor {
    Alone,
    /// The workload app at `/bench` names the same executor.
    Shared,
}

/// In `public/`. Each holds its own path.
const FILES: [&str; 5] =
    ["index.html", "open.txt", "staff/plan.txt", "members/list.txt", "members/index.html"];

/// A server with the probe app at `/probe`, and a client of it.
pub struct Fixture {
    cell: Cell,
    client: Client,
    pub server: Server,
}

impl Cell {
    /// `conf` has dotted keys and no section headers.
    pub fn start(self, conf: &str) -> Fixture {
        let site = Site::new(&self.conf(conf));
        for file in FILES {
            site.write(&format!("webapps/probe/public/{file}"), file);
        }
        for (link, folder) in [("staff-link", "staff"), ("members-link", "members")] {
            symlink(folder, site.path("webapps/probe/public").join(link)).unwrap();
        }
        // The last of the usual arguments adds the workload app.
        let [arguments @ .., _] = Site::arguments();
        let server = site.add_probe("probe").start_command(site.quaycat().args(arguments));
        Fixture { cell: self, client: Client::new(self.protocol, server.address("http")), server }
    }

    fn conf(self, more: &str) -> String {
        let kind = match self.kind {
            AppKind::InProcess => "app.probe.isolation = 'none'",
            AppKind::Isolated => "app.probe.isolation = 'process'",
        };
        let other_app = match self.executor {
            Executor::Alone => "",
            Executor::Shared => "app.bench.builtin = 'workload'",
        };
        format!("{kind}\n{other_app}\n{more}")
    }

    /// The name of the probe's executor in `/status` and `/metrics`.
    pub fn executor_name(self) -> &'static str {
        match self.kind {
            AppKind::InProcess => "default",
            AppKind::Isolated => "default/probe",
        }
    }
}

impl Fixture {
    /// Sends a head. The body is to follow.
    pub fn begin(&self, method: &str, path: &str, headers: &[&str]) -> Box<dyn Call> {
        self.client.begin(method, path, headers)
    }

    /// Sends a GET, and does not wait for its reply.
    pub fn begin_get(&self, path: &str) -> Box<dyn Call> {
        self.begin("GET", path, &[])
    }

    pub fn get(&self, path: &str) -> Reply {
        self.get_with(path, &[])
    }

    pub fn get_with(&self, path: &str, headers: &[&str]) -> Reply {
        self.begin("GET", path, headers).reply()
    }

    /// Replaces the conf that was given at the start.
    #[track_caller]
    pub fn reload(&self, conf: &str) {
        assert!(self.server.reload(&self.cell.conf(conf)));
    }

    /// The probe's executor, as `/status` shows it.
    pub fn executor(&self) -> Value {
        self.server.status()["executors"][self.cell.executor_name()].take()
    }

    /// Waits until one of that executor's figures is `expected`.
    #[track_caller]
    pub fn await_executor(&self, figure: &str, expected: usize) {
        let name = self.cell.executor_name().replace('/', "~1");
        self.server.await_status(&format!("/executors/{name}/{figure}"), expected);
    }
}

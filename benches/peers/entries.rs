//! Who takes part in which row.

use std::fmt;

use clap::ValueEnum;

use crate::Result;
use crate::options::{App, Options};
use crate::routes::Route;
use crate::rows::{ROWS, Row, Setup};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Server {
    /// Quaycat, serving the app that --app names
    Quaycat,
    /// Quaycat, serving a deployed native app
    QuaycatNative,
    /// The same, with the app in a process of its own
    QuaycatIsolated,
    /// Quaycat, serving a deployed axum app
    QuaycatAsync,
    /// Tomcat on platform threads
    Tomcat,
    /// Tomcat on virtual threads
    TomcatVirtual,
    /// Jetty on its QueuedThreadPool
    Jetty,
    /// nginx, for files and proxying
    Nginx,
    /// hyper, with handlers in spawn_blocking
    Hyper,
    /// The same axum app under axum::serve
    Axum,
    /// An epoll loop that answers with canned bytes
    Floor,
}

/// One line of a table, and one process.
#[derive(Clone, PartialEq)]
pub struct Entry {
    pub server: Server,
    /// Quaycat's executor kind; peers and the async app have none.
    pub kind: Option<String>,
    pub extra_routes: Option<u32>,
}

/// A row and the entries that run it.
pub struct RowPlan {
    pub row: &'static Row,
    pub entries: Vec<Entry>,
}

impl Server {
    pub fn is_quaycat(self) -> bool {
        matches!(self, Self::Quaycat | Self::QuaycatAsync) || self.is_native()
    }

    pub fn is_native(self) -> bool {
        matches!(self, Self::QuaycatNative | Self::QuaycatIsolated)
    }

    pub fn is_jvm(self) -> bool {
        matches!(self, Self::Tomcat | Self::TomcatVirtual | Self::Jetty)
    }

    pub fn runs(self, row: &Row) -> bool {
        let is_open_to_all = match row.setup {
            Setup::ExtraRoutes(_) => return self.is_quaycat() && self != Self::QuaycatAsync,
            Setup::Proxy => {
                return matches!(self, Self::Quaycat | Self::QuaycatNative | Self::Nginx);
            }
            Setup::Default | Setup::MaxThreads(_) | Setup::Untouched => true,
            _ => false,
        };
        row.loads().all(|load| {
            let file = matches!(load.route, Route::File { .. } | Route::Site);
            let basic = matches!(
                load.route,
                Route::Hello | Route::Sleep { .. } | Route::Cpu { .. } | Route::Echo { .. }
            );
            match self {
                Self::Nginx => is_open_to_all && file,
                Self::Hyper => is_open_to_all && basic,
                Self::QuaycatAsync | Self::Axum => {
                    is_open_to_all && basic && !matches!(load.route, Route::Cpu { .. })
                }
                Self::Floor => is_open_to_all && load.route == Route::Hello,
                Self::QuaycatIsolated => !file,
                _ => true,
            }
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Entry {
    /// The entry that this one varies: the same without extra routes, or isolation, or a library,
    /// or the container.
    pub fn baseline(&self) -> Option<Self> {
        if self.extra_routes.is_some() {
            return Some(Self { extra_routes: None, ..self.clone() });
        }
        let server = match self.server {
            Server::QuaycatAsync => {
                return Some(Self { server: Server::Axum, kind: None, ..*self });
            }
            Server::QuaycatIsolated => Server::QuaycatNative,
            Server::QuaycatNative => Server::Quaycat,
            _ => return None,
        };
        Some(Self { server, ..self.clone() })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.server)?;
        if let Some(kind) = &self.kind {
            write!(out, "/{kind}")?;
        }
        if let Some(routes) = self.extra_routes {
            write!(out, " +{routes} routes")?;
        }
        Ok(())
    }
}

/// The chosen rows that a chosen server runs, in the order of `ROWS`.
pub fn plan(options: &Options) -> Result<Vec<RowPlan>> {
    let plan: Vec<RowPlan> = ROWS
        .iter()
        .filter(|row| options.rows.is_empty() || options.rows.iter().any(|name| name == row.name))
        .map(|row| RowPlan { row, entries: entries(options, row) })
        .filter(|planned| !planned.entries.is_empty())
        .collect();
    if plan.is_empty() {
        return Err("none of these servers runs any of these rows; see --list".into());
    }
    Ok(plan)
}

fn entries(options: &Options, row: &Row) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut add = |entry| {
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    };
    for &server in options.servers.iter().filter(|server| server.runs(row)) {
        let server = match (server, options.app) {
            (Server::Quaycat, App::Native) => Server::QuaycatNative,
            _ => server,
        };
        if !server.is_quaycat() || server == Server::QuaycatAsync {
            add(Entry { server, kind: None, extra_routes: None });
            continue;
        }
        for kind in &options.kinds {
            let entry = Entry { server, kind: Some(kind.clone()), extra_routes: None };
            add(entry.clone());
            if let Setup::ExtraRoutes(routes) = row.setup {
                add(Entry { extra_routes: Some(routes), ..entry });
            }
        }
    }
    entries
}

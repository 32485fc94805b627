//! The figures behind `/status`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::deploy::AppStatus;
use crate::server::figures::ExecutorFigures;
use crate::server::running::Running;

#[derive(Serialize)]
pub(super) struct Status {
    version: &'static str,
    uptime_seconds: f64,
    executors: BTreeMap<String, ExecutorFigures>,
    connectors: BTreeMap<String, ConnectorStatus>,
    /// How many connections each I/O thread has.
    io_threads: Vec<usize>,
    apps: BTreeMap<String, AppStatus>,
}

#[derive(Serialize)]
struct ConnectorStatus {
    address: String,
    tls: bool,
    connections: usize,
    max_connections: usize,
}

pub(super) fn of(server: &Running) -> Status {
    let connectors = server.endpoints().into_iter().map(|endpoint| {
        let status = ConnectorStatus {
            address: endpoint.address.to_string(),
            tls: endpoint.is_tls,
            connections: endpoint.connections,
            max_connections: endpoint.max_connections,
        };
        (endpoint.name, status)
    });
    Status {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: server.started.elapsed().as_secs_f64(),
        executors: server.executors(),
        connectors: connectors.collect(),
        io_threads: server.services.io_threads.connections(),
        apps: server.deployer.apps().into_iter().map(|app| (app.name.to_string(), app)).collect(),
    }
}

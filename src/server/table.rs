//! Builds the routing table from the conf in force and the apps as they stand.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::apps::SharedConfig;
use crate::deploy::{AppState, AppStatus, DeployConfig, NO_MANIFEST, Snapshot};
use crate::routing::filters::Filters;
use crate::routing::{Delayed, Host, Mount, RoutingTable, Unavailable};
use crate::telemetry::Telemetry;

pub(super) fn build(
    snapshot: &Snapshot,
    deploy: &DeployConfig,
    shared: &SharedConfig,
    filters: &Arc<Filters>,
    telemetry: &Telemetry,
) -> RoutingTable {
    let mut hosts: HashMap<Option<&String>, Host> = HashMap::new();
    let mut names: HashSet<_> = snapshot.draining.iter().map(|it| it.name.to_string()).collect();
    let mut table = RoutingTable::default();
    for app in &snapshot.apps {
        if let Some(mount) = mount(app, shared, telemetry) {
            let own = app.older_filters.as_ref().and_then(|older| filters.with_guards_of(older));
            table.app_filters.extend(own.map(|own| (mount.name.clone(), Arc::new(own))));
            names.insert(mount.name.clone());
            hosts.entry(app.host.as_ref()).or_default().add(mount);
        }
    }
    telemetry.retain_apps(&names);
    let has_filters = !filters.is_empty() || !table.app_filters.is_empty();
    table.filters = has_filters.then(|| filters.clone());
    table.default_host = hosts.remove(&None).unwrap_or_default();
    for names in deploy.named_hosts() {
        table.add_host(names, hosts.remove(&names.first()).unwrap_or_default());
    }
    table
}

/// `None` for an app that is not served at all.
fn mount(app: &AppStatus, shared: &SharedConfig, telemetry: &Telemetry) -> Option<Mount> {
    let reason = match app.state {
        AppState::Running => {
            let mut mount = app.app.as_ref()?.mount(shared, telemetry);
            if let Some(until) = app.paused_until {
                mount.service = Box::new(Delayed(until, mount.service));
            }
            return Some(mount);
        }
        AppState::Unbuilt => return None,
        AppState::Stopped => "this app is stopped",
        AppState::Failed => "this app did not start; the log says why",
        AppState::Waiting => NO_MANIFEST,
        AppState::Starting => "this app is starting",
    };
    let name = app.name.to_string();
    Some(Mount {
        counters: telemetry.app_counters(&name),
        routes: Arc::default(),
        name,
        context_path: app.name.context_path(),
        max_body_size: shared.max_body_size,
        index_files: Default::default(),
        service: Box::new(Unavailable(reason)),
    })
}

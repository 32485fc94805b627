//! Builds the dispatcher's table from the apps as they stand.

use std::collections::HashMap;
use std::sync::Arc;

use super::fleet::Fleet;
use super::slot::Slot;
use super::version::Version;
use super::{AppName, AppState};
use crate::api::PublicFiles;
use crate::apps::blocking::Runner;
use crate::apps::files::FileService;
use crate::exchange::Service;
use crate::routing::{Host, Mount, RoutingTable, Unavailable};

pub(super) fn table(fleet: &Fleet) -> RoutingTable {
    let mut tenants: HashMap<&str, usize> = HashMap::new();
    let running = fleet.slots.values().filter_map(|slot| slot.running.as_ref());
    let is_placeholder =
        |version: &Version| version.settings.builtin.is_some_and(|app| app.is_placeholder);
    for version in running.filter(|version| version.instance.is_some() && !is_placeholder(version))
    {
        *tenants.entry(&version.settings.executor).or_default() += 1;
    }
    let mut hosts: HashMap<Option<&String>, Host> = HashMap::new();
    for (name, slot) in &fleet.slots {
        if let Some(mount) = mount(fleet, name, slot, &tenants) {
            hosts.entry(name.host.as_ref()).or_default().add(mount);
        }
    }
    let mut table = RoutingTable::default();
    table.filters = Some(fleet.plan.filters.clone()).filter(|filters| !filters.is_empty());
    table.default_host = hosts.remove(&None).unwrap_or_default();
    for host in fleet.plan.settings.hosts.iter().skip(1) {
        table.add_host(&host.names, hosts.remove(&host.names.first()).unwrap_or_default());
    }
    table
}

fn mount(
    fleet: &Fleet,
    name: &AppName,
    slot: &Slot,
    tenants: &HashMap<&str, usize>,
) -> Option<Mount> {
    let running = slot.running.as_ref();
    let service = match (running, slot.state()) {
        (Some(version), _) => service(fleet, name, version, tenants),
        (None, AppState::Stopped) => Box::new(Unavailable("this app is stopped")),
        (None, AppState::Failed) => {
            Box::new(Unavailable("this app did not start; the log says why"))
        }
        (None, AppState::Starting) => Box::new(Unavailable("this app is starting")),
        (None, _) => {
            fleet.facilities.telemetry.remove_app(&name.to_string());
            return None;
        }
    };
    let max_body_size = running.and_then(|version| version.settings.max_body_size);
    Some(Mount {
        name: name.to_string(),
        context_path: name.context_path(),
        counters: fleet.facilities.telemetry.app_counters(&name.to_string()),
        max_body_size: max_body_size.unwrap_or(fleet.plan.settings.max_body_size),
        index_files: running
            .and_then(|it| Some(it.files.as_ref()?.index_files()))
            .unwrap_or_default(),
        service,
    })
}

fn service(
    fleet: &Fleet,
    name: &AppName,
    version: &Version,
    tenants: &HashMap<&str, usize>,
) -> Box<dyn Service> {
    let in_flight = version.drain.guard();
    let with_files = |code: Option<Box<dyn Service>>| match version.files.clone() {
        Some(files) => Box::new(FileService { files, code }),
        None => code.unwrap_or(Box::new(Unavailable("this app has nothing to serve"))),
    };
    if let Some(child) = &version.child {
        return with_files(Some(child.service(in_flight)));
    }
    if let Some(proxy) = &version.proxy {
        return proxy.service(in_flight);
    }
    if let Some(command) = &version.command {
        return command.service(in_flight);
    }
    let executor = version.settings.executor.as_str();
    let runner = version.instance.as_ref().map(|instance| {
        // A reload may have dropped this version's executor, along with the section that named it.
        let lanes = &fleet.plan.lanes;
        let (lane, is_shared) = match lanes.get(executor) {
            Some(lane) => (lane, tenants.get(executor).is_some_and(|&apps| apps > 1)),
            None => (&lanes["default"], true),
        };
        let app = name.to_string();
        Arc::new(Runner {
            instance: instance.clone(),
            allowance: is_shared.then(|| lane.allowance(&app)),
            lane: lane.clone(),
            compression: fleet.plan.compression.clone(),
            app,
            in_flight,
        })
    });
    with_files(runner.map(|runner| Box::new(runner) as _))
}

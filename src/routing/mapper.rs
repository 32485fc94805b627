//! Finds the host and the app for a request.
//!
//! The host is the one with that exact name, else the longest matching wildcard, else the default.
//! The app is the one whose context path matches the most whole segments. The table is immutable: a
//! deploy or reload builds a new one and swaps it in, and a request keeps only its own app.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::Mount;
use super::filters::Filters;
use crate::config::HostName;
use crate::exchange::{Exchange, Response, host_name, not_found};
use crate::telemetry::RequestRecord;

/// Routes requests by the current table.
#[derive(Default)]
pub struct Mapper {
    table: ArcSwap<RoutingTable>,
}

impl Mapper {
    /// Routes new requests by `table`.
    pub fn publish(&self, table: RoutingTable) {
        self.table.store(Arc::new(table));
    }

    /// Answers a request, on its I/O thread.
    pub async fn dispatch(&self, exchange: Box<Exchange>, record: &mut RequestRecord) -> Response {
        // The table holds every app, so it is let go before any wait.
        let table = self.table.load();
        if let Some(filters) = table.filters.clone() {
            // The app and its filters come from one table. No rewrite waits.
            let find_app = move |exchange: &Exchange| {
                let mount = table.find(exchange)?;
                let own_filters = table.app_filters.get(&mount.name).cloned();
                Some((mount, own_filters))
            };
            // Boxed, to keep the future small when there are no filters.
            return Box::pin(filters.serve(exchange, find_app, record)).await;
        }
        let Some(mount) = table.find(&exchange) else { return not_found() };
        drop(table);
        record.set_app(&mount.counters);
        record.set_app_name(&mount.name);
        mount.serve(exchange, record).await
    }
}

/// Everything that routing needs.
#[derive(Default)]
pub struct RoutingTable {
    pub default_host: Host,
    /// By [`HostName::key`].
    hosts: HashMap<String, Arc<Host>>,
    /// `None` only if no app has any.
    pub filters: Option<Arc<Filters>>,
    /// By name, for the apps that have other filters than the conf's.
    pub app_filters: HashMap<String, Arc<Filters>>,
}

impl RoutingTable {
    /// Serves `host` under each of `names`, which are in lower case and may start with `*.`.
    pub fn add_host(&mut self, names: &[String], host: Host) {
        let host = Arc::new(host);
        self.hosts.extend(names.iter().map(|name| (HostName::key(name).into(), host.clone())));
    }

    fn find(&self, exchange: &Exchange) -> Option<Arc<Mount>> {
        let named = if self.hosts.is_empty() { None } else { self.named_host(exchange) };
        named.unwrap_or(&self.default_host).find(exchange.path.as_str()).cloned()
    }

    fn named_host(&self, exchange: &Exchange) -> Option<&Host> {
        let name = host_name(&exchange.head)?;
        HostName::keys_matching(&name).find_map(|key| self.hosts.get(key)).map(Arc::as_ref)
    }
}

/// One host's apps.
#[derive(Default)]
pub struct Host {
    by_context_path: BTreeMap<String, Arc<Mount>>,
    longest: usize,
}

impl Host {
    /// Serves `mount` at its context path.
    pub fn add(&mut self, mount: Mount) {
        self.longest = self.longest.max(mount.context_path.len());
        self.by_context_path.insert(mount.context_path.clone(), Arc::new(mount));
    }

    fn find(&self, path: &str) -> Option<&Arc<Mount>> {
        let ends_segment = |end: &usize| path.as_bytes().get(*end).is_none_or(|&byte| byte == b'/');
        let mut ends = (0..=self.longest.min(path.len())).rev().filter(ends_segment);
        ends.find_map(|end| self.by_context_path.get(&path[..end]))
    }
}

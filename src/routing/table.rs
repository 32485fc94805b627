//! Hosts and their apps.
//!
//! The host is the one with that exact name, else the longest matching wildcard, else the default.
//! The app is the one whose context path matches the most whole segments.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Mount;
use crate::config::HostName;
use crate::exchange::{Exchange, host_name};
use crate::routing::filters::Filters;

/// Everything that routing needs.
#[derive(Default)]
pub struct RoutingTable {
    pub default_host: Host,
    /// By [`HostName::key`].
    hosts: HashMap<String, Arc<Host>>,
    pub filters: Option<Arc<Filters>>,
}

impl RoutingTable {
    /// Serves `host` under each of `names`, which are in lower case and may start with `*.`.
    pub fn add_host(&mut self, names: &[String], host: Host) {
        let host = Arc::new(host);
        self.hosts.extend(names.iter().map(|name| (HostName::key(name).into(), host.clone())));
    }

    pub(super) fn find(&self, exchange: &Exchange) -> Option<Arc<Mount>> {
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

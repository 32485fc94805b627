//! The set of connectors, and changing it without closing a port that stays.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Instant;

use socket2::Socket;

use super::admin_config::ADMIN;
use super::config::ServerConfig;
use crate::config::Result;
use crate::connector::{self, Address, Connector, ConnectorContext, Listener, LoadedConfig};

/// Loads each connector's certificates, which is all of [`Connectors::prepare`] but the binding.
pub(super) fn load_configs(settings: &ServerConfig) -> Result<Vec<LoadedConfig>> {
    settings.listeners().map(LoadedConfig::load).collect()
}

/// A connector, as it is shown.
pub(super) struct Endpoint {
    pub name: String,
    pub address: Address,
    pub is_tls: bool,
    pub connections: usize,
    pub max_connections: usize,
}

#[derive(Default)]
pub(super) struct Connectors {
    pub open: Vec<Connector>,
    /// Removed by a reload, with connections still to finish.
    draining: Vec<Connector>,
    /// Sockets from systemd that no connector has taken.
    inherited: Vec<Socket>,
}

/// Each connector's rules, with a listener if it is new. Dropping this changes nothing.
pub(super) struct Prepared(Vec<(LoadedConfig, Option<Listener>)>);

impl Prepared {
    /// The admin port alone, to be committed first. The rest then find it open, and keep it.
    pub fn take_admin(&mut self) -> Result<Self> {
        let admin = self.0.iter_mut().filter(|(rules, _)| rules.settings.name == ADMIN);
        let taken = admin
            .map(|(rules, listener)| Ok((LoadedConfig::load(&rules.settings)?, listener.take())));
        taken.collect::<Result<_>>().map(Self)
    }
}

/// Whether `connector` goes on listening for `wanted`, which a change of name need not prevent.
fn continues(connector: &Connector, wanted: &connector::ConnectorConfig) -> bool {
    let present = &connector.config().settings;
    let is_any_port = wanted.listen.socket_addr().is_some_and(|address| address.port() == 0);
    let name_matters = is_any_port || present.name == ADMIN || wanted.name == ADMIN;
    present.listen == wanted.listen && (present.name == wanted.name || !name_matters)
}

/// As [`Address::overlaps`], but either may be a `[::]` that serves IPv4 too.
fn is_in_the_way(held: &Address, wanted: &Address) -> bool {
    let both = held.socket_addr().zip(wanted.socket_addr());
    let is_dual = |address: SocketAddr| address.ip() == Ipv6Addr::UNSPECIFIED;
    held.overlaps(wanted)
        || both.is_some_and(|(a, b)| a.port() == b.port() && (is_dual(a) || is_dual(b)))
}

impl Connectors {
    pub fn inheriting(inherited: Vec<Socket>) -> Self {
        Self { inherited, ..Self::default() }
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        let endpoints = self.open.iter().map(|connector| {
            let loaded = connector.config();
            Endpoint {
                name: loaded.settings.name.clone(),
                address: connector.address().clone(),
                is_tls: loaded.identity.is_some(),
                connections: connector.connections(),
                max_connections: loaded.max_connections,
            }
        });
        endpoints.collect()
    }

    /// Binds the addresses that are new.
    pub fn prepare(&mut self, settings: &ServerConfig) -> Result<Prepared> {
        let prepared = load_configs(settings)?.into_iter().map(|rules| {
            let wanted = &rules.settings;
            let is_new = !self.open.iter().any(|connector| continues(connector, wanted));
            let listener = is_new.then(|| self.listen(wanted, settings));
            Ok((rules, listener.transpose()?))
        });
        prepared.collect::<Result<_>>().map(Prepared)
    }

    /// Binds `wanted`, even if a connector that is to go has its port on another interface.
    fn listen(
        &mut self,
        wanted: &connector::ConnectorConfig,
        settings: &ServerConfig,
    ) -> Result<Listener> {
        let port = wanted.listen.socket_addr().map(|address| address.port());
        let mut others = settings.listeners().filter_map(|other| other.listen.socket_addr());
        let has_ipv4_twin =
            others.any(|other| other.is_ipv4() && other.port() != 0 && Some(other.port()) == port);
        let in_the_way =
            || self.open.iter().filter(|old| is_in_the_way(old.address(), &wanted.listen));
        let is_leaving = |old: &&Connector| {
            // An inherited socket would go on listening in systemd, and take clients from the new one.
            old.listener().is_some_and(Listener::is_ours)
                && *old.address() != wanted.listen
                && !settings.listeners().any(|next| continues(old, next))
        };
        let leaving: Vec<_> =
            in_the_way().filter(is_leaving).filter_map(Connector::listener).collect();
        let opened = Listener::open_beside(wanted, has_ipv4_twin, &mut self.inherited, &leaving);
        opened.map_err(|mistake| {
            let staying = in_the_way().find(|old| !is_leaving(old));
            let Some(held) = staying.map(Connector::address) else { return mistake };
            let problem =
                format!("cannot listen on {} while this server listens on {held}", wanted.listen);
            wanted.listen_span.error(problem, "restart the server to make this change")
        })
    }

    /// Starts the new connectors, and drains those that are no longer wanted.
    pub fn commit(
        &mut self,
        prepared: Prepared,
        services: impl Fn(&str) -> ConnectorContext,
        deadline: Instant,
    ) -> io::Result<()> {
        let mut previous = std::mem::take(&mut self.open);
        let mut outcome = Ok(());
        for (rules, listener) in prepared.0 {
            if let Some(listener) = listener {
                let services = services(&rules.settings.name);
                match Connector::start(listener, rules, services) {
                    Ok(connector) => self.open.push(connector),
                    Err(error) => outcome = Err(error),
                }
            } else if let Some(index) =
                previous.iter().position(|old| continues(old, &rules.settings))
            {
                previous[index].set_config(rules);
                self.open.push(previous.remove(index));
            }
        }
        previous.iter_mut().for_each(|connector| connector.begin_drain(deadline));
        self.draining.retain(|connector| connector.connections() > 0);
        self.draining.append(&mut previous);
        outcome
    }

    /// Takes out the connectors for which `is_meant` holds, and stops them listening.
    pub fn begin_drain(
        &mut self,
        is_meant: impl Fn(&str) -> bool,
        deadline: Instant,
    ) -> Vec<Connector> {
        let meant =
            self.open.extract_if(.., |connector| is_meant(&connector.config().settings.name));
        let mut draining: Vec<Connector> = meant.chain(self.draining.drain(..)).collect();
        draining.iter_mut().for_each(|connector| connector.begin_drain(deadline));
        draining
    }
}

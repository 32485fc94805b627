//! The keys of `[admin]`.

use crate::config::{FromValue, HostName, Result, Table};
use crate::connector;
use crate::routing::auth::Users;

/// The name of the admin port's connector, executor and app.
pub(super) const ADMIN: &str = "admin";

/// `docs/admin.md` describes each.
pub(super) struct AdminConfig {
    pub connector: connector::ConnectorConfig,
    pub users: Users,
    /// In lower case.
    pub hosts: Vec<String>,
    pub require_login: bool,
}

impl AdminConfig {
    /// `None` if the port is turned off.
    pub fn read(table: &mut Table) -> Result<Option<Self>> {
        let settings = Self {
            connector: connector::ConnectorConfig::read(ADMIN, table, 8081)?,
            users: table.section("users", Users::read)?,
            hosts: read_hosts(table)?,
            require_login: table.get_or("require_login", false)?,
        };
        Ok(table.get_or("enabled", true)?.then_some(settings))
    }

    /// Whether only this machine can connect.
    pub fn is_loopback(&self) -> bool {
        let address = self.connector.listen.socket_addr();
        address.is_none_or(|address| address.ip().to_canonical().is_loopback())
    }
}

fn read_hosts(table: &mut Table) -> Result<Vec<String>> {
    let hosts: Vec<String> = table.list("hosts")?;
    let fix = r#"write whole names with no scheme or port, like ["ops.example.com"]"#;
    let parse = |host: &String| match HostName::from_text(host) {
        Ok(HostName(name)) if !name.contains('*') => Ok(name),
        _ => Err(table.error("hosts", format!("cannot hold `{host}`"), fix)),
    };
    hosts.iter().map(parse).collect()
}

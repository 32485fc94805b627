//! Sends clients that came without TLS to the same address with it.

use http::StatusCode;

use super::filter::{Filter, FilterBuilder, FilterRequest, Flow, Phase};
use super::location::{read_status, redirect, requested_target};
use crate::config::{Result, Table};
use crate::exchange::{host_name, refuse};

/// A certificate authority fetches this over plain HTTP, perhaps before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

#[derive(Debug)]
struct Https {
    /// With its colon, and empty for 443.
    port: String,
    status: StatusCode,
}

pub fn read(table: &mut Table, builder: &mut FilterBuilder) -> Result<()> {
    let port = table.get::<u16>("port")?.filter(|&port| port != 443);
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let status = read_status(table, StatusCode::PERMANENT_REDIRECT)?;
    builder.add(Phase::Https, Https { port, status });
    Ok(())
}

impl Filter for Https {
    fn on_request(&self, FilterRequest { exchange, .. }: FilterRequest) -> Flow<'_> {
        if exchange.peer.secure {
            return Flow::Continue;
        }
        let target = requested_target(exchange);
        if target.starts_with(ACME_CHALLENGES) {
            return Flow::Continue;
        }
        Flow::Respond(match host_name(&exchange.head).filter(|host| !host.is_empty()) {
            Some(host) => redirect(self.status, format!("https://{host}{}{target}", self.port)),
            None => refuse(StatusCode::FORBIDDEN, "this is served only over HTTPS"),
        })
    }
}

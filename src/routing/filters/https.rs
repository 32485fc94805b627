//! Sends clients that came without TLS to the same address with it.

use http::StatusCode;

use super::rule::requested_target;
use super::scope::Place;
use super::target::{read_status, redirect};
use crate::config::{Result, Table};
use crate::exchange::{Response, refuse};

/// A certificate authority fetches this over plain HTTP, perhaps before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

#[derive(Clone, Debug)]
pub struct Https {
    /// With its colon, and empty for 443.
    port: String,
    status: StatusCode,
}

impl Https {
    pub fn read(table: &mut Table) -> Result<Self> {
        let port = table.get::<u16>("port")?.filter(|&port| port != 443);
        Ok(Self {
            port: port.map(|port| format!(":{port}")).unwrap_or_default(),
            status: read_status(table, StatusCode::PERMANENT_REDIRECT)?,
        })
    }

    pub fn redirect(&self, place: &Place) -> Option<Response> {
        if place.exchange.peer.secure {
            return None;
        }
        let target = requested_target(place.exchange);
        (!target.starts_with(ACME_CHALLENGES)).then(|| match &place.host {
            Some(host) => redirect(self.status, format!("https://{host}{}{target}", self.port)),
            None => refuse(StatusCode::FORBIDDEN, "this is served only over HTTPS"),
        })
    }
}

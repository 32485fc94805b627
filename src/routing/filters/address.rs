//! Admits or refuses clients by address.

use http::StatusCode;

use super::filter::{Filter, FilterBuilder, FilterRequest, Flow, Phase};
use crate::config::{Networks, Result, Table};
use crate::exchange::refuse;

#[derive(Debug)]
struct AddressList {
    /// `None` allows everyone. An empty list allows nobody.
    allow: Option<Networks>,
    deny: Networks,
}

pub fn read(table: &mut Table, builder: &mut FilterBuilder) -> Result<()> {
    let allow = Some(Networks::read(table, "allow")?).filter(|_| table.has("allow"));
    if allow.is_none() && !table.has("deny") {
        let fix = r#"add allow = ["10.0.0.0/8"] or deny = ["192.0.2.7"]"#;
        return Err(table.error("allow", "or `deny` is needed", fix));
    }
    builder.add(Phase::Address, AddressList { allow, deny: Networks::read(table, "deny")? });
    Ok(())
}

impl Filter for AddressList {
    fn on_request(&self, request: FilterRequest) -> Flow<'_> {
        let address = request.exchange.peer.address.map(|address| address.ip());
        let is_allowed = self.allow.as_ref().is_none_or(|allow| allow.contains(address));
        if is_allowed && !self.deny.contains(address) {
            return Flow::Continue;
        }
        Flow::Respond(refuse(StatusCode::FORBIDDEN, "this is not served to your address"))
    }
}

//! Admits or refuses clients by address.

use http::StatusCode;

use super::scope::Place;
use crate::config::Networks;
use crate::config::{Result, Table};
use crate::exchange::{Response, refuse};

#[derive(Clone, Debug)]
pub struct AddressList {
    /// `None` allows everyone. An empty list allows nobody.
    allow: Option<Networks>,
    deny: Networks,
}

impl AddressList {
    pub fn read(table: &mut Table) -> Result<Self> {
        let allow = Some(Networks::read(table, "allow")?).filter(|_| table.has("allow"));
        if allow.is_none() && !table.has("deny") {
            let fix = r#"add allow = ["10.0.0.0/8"] or deny = ["192.0.2.7"]"#;
            return Err(table.error("allow", "or `deny` is needed", fix));
        }
        Ok(Self { allow, deny: Networks::read(table, "deny")? })
    }

    pub fn check(&self, place: &Place) -> Option<Response> {
        let address = place.address();
        let is_allowed = self.allow.as_ref().is_none_or(|allow| allow.contains(address));
        (!is_allowed || self.deny.contains(address))
            .then(|| refuse(StatusCode::FORBIDDEN, "this is not served to your address"))
    }
}

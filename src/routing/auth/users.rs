//! A table of users, as the conf file gives it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PasswordHash;
use crate::api::User;
use crate::config::{Result, Table};

/// Who may log in. Names are case-sensitive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Users(Arc<BTreeMap<String, Account>>);

/// One user and their password.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    /// What handlers see.
    pub user: Arc<User>,
    /// What a password is checked against.
    pub password: PasswordHash,
}

impl Users {
    /// Reads a table of `name = "hash"` or `name = { password = "hash", roles = [...] }`.
    pub fn read(table: &mut Table) -> Result<Self> {
        const EXAMPLE: &str = r#""<output of quaycat passwd>""#;
        let accounts = table.each(|table, name| {
            if name.is_empty() || name.contains(|c: char| c == ':' || c.is_control()) {
                let fix = "choose a name with no colon and no control character";
                return Err(table.error(name, "cannot be a login name", fix));
            }
            let (password, roles) = if table.has_section(name) {
                table.section(name, |user| {
                    Ok((user.require("password", EXAMPLE)?, user.list("roles")?))
                })?
            } else {
                (table.require(name, EXAMPLE)?, Vec::new())
            };
            let user = Arc::new(User { name: name.into(), roles });
            Ok((name.to_owned(), Account { user, password }))
        })?;
        Ok(Self(Arc::new(accounts.into_iter().collect())))
    }

    /// Whether there is nobody.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The account with this name.
    pub fn get(&self, name: &str) -> Option<&Account> {
        self.0.get(name)
    }

    /// Every account, by name.
    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.0.values()
    }
}

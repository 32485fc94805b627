//! Reads `[users]` and the `[[filter]]` list.

use std::sync::Arc;

use super::address::AddressList;
use super::cors::Cors;
use super::headers::HeaderEdits;
use super::https::Https;
use super::login::Login;
use super::rate::Rate;
use super::rule::Rule;
use super::scope::{Scope, Scoped};
use crate::config::{Origin, Result, Table};
use crate::credentials::Users;

/// The conf file's users and filters, sorted by kind.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub(super) users: Users,
    pub(super) rules: Vec<Scoped<Rule>>,
    pub(super) https: Vec<Scoped<Https>>,
    pub(super) addresses: Vec<Scoped<AddressList>>,
    pub(super) rates: Vec<Scoped<Rate>>,
    pub(super) cors: Vec<Scoped<Arc<Cors>>>,
    pub(super) logins: Vec<Scoped<Login>>,
    pub(super) headers: Vec<Scoped<Arc<HeaderEdits>>>,
    /// For each filter, the app that it names and where.
    apps: Vec<Option<(String, Origin)>>,
}

#[derive(Clone, Copy)]
enum Kind {
    Headers,
    Cors,
    Redirect,
    Rewrite,
    Https,
    Address,
    RateLimit,
    BasicLogin,
    FormLogin,
}

const KINDS: [(&str, Kind); 9] = [
    ("headers", Kind::Headers),
    ("cors", Kind::Cors),
    ("redirect", Kind::Redirect),
    ("rewrite", Kind::Rewrite),
    ("https", Kind::Https),
    ("address", Kind::Address),
    ("rate_limit", Kind::RateLimit),
    ("basic_login", Kind::BasicLogin),
    ("form_login", Kind::FormLogin),
];

impl Settings {
    /// Reads its two keys from the top level of the conf file.
    pub fn read(table: &mut Table) -> Result<Self> {
        let mut settings = Self { users: table.section("users", Users::read)?, ..Self::default() };
        table.sections("filter", |table| settings.read_filter(table))?;
        Ok(settings)
    }

    /// The apps that filters name, and where. A misspelt name guards nothing, so one that is not
    /// deployed should be reported.
    pub fn app_names(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.apps.iter().flatten().map(|(name, origin)| (name.as_str(), origin))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.apps.is_empty()
    }

    fn read_filter(&mut self, table: &mut Table) -> Result<()> {
        let kind = table.choice("type", &KINDS)?.ok_or_else(|| {
            let fix = format!("set it to one of: {}", KINDS.map(|(name, _)| name).join(", "));
            table.mistake("type", "is missing", fix)
        })?;
        let scope = Scope::read(table)?;
        self.apps.push(scope.app.clone().map(|app| (app, table.origin("app"))));
        match kind {
            Kind::Headers => self.headers.push((scope, HeaderEdits::read(table)?.into())),
            Kind::Cors => self.cors.push((scope, Cors::read(table)?.into())),
            Kind::Redirect => self.rules.push((scope, Rule::read_redirect(table)?)),
            Kind::Rewrite => self.rules.push((scope, Rule::read_rewrite(table)?)),
            Kind::Https => self.https.push((scope, Https::read(table)?)),
            Kind::Address => self.addresses.push((scope, AddressList::read(table)?)),
            Kind::RateLimit => self.rates.push((scope, Rate::read(table)?)),
            Kind::BasicLogin => self.logins.push((scope, Login::read_basic(table, &self.users)?)),
            Kind::FormLogin => self.logins.push((scope, Login::read_form(table, &self.users)?)),
        }
        Ok(())
    }
}

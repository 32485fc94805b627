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
use crate::config::{Result, Span, Table};
use crate::routing::auth::Users;

/// The conf file's users and filters, sorted by kind.
#[derive(Clone, Debug, Default)]
pub struct FiltersConfig {
    pub(super) users: Users,
    pub(super) rules: Vec<Scoped<Rule>>,
    pub(super) https: Vec<Scoped<Https>>,
    pub(super) addresses: Vec<Scoped<AddressList>>,
    pub(super) rates: Vec<Scoped<Rate>>,
    pub(super) cors: Vec<Scoped<Arc<Cors>>>,
    pub(super) logins: Vec<Scoped<Login>>,
    pub(super) headers: Vec<Scoped<Arc<HeaderEdits>>>,
    written: Vec<Written>,
    warnings: Vec<String>,
}

/// What any filter names, and where.
#[derive(Clone, Debug)]
struct Written {
    scope: Scope,
    app: Span,
    /// Only for a guard.
    host: Option<Span>,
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

impl FiltersConfig {
    /// Reads its two keys from the top level of the conf file.
    pub fn read(table: &mut Table) -> Result<Self> {
        let mut settings = Self { users: table.section("users", Users::read)?, ..Self::default() };
        table.sections("filter", |table| settings.read_filter(table))?;
        Ok(settings)
    }

    /// Refuses a filter for an app that is not among `apps`, and a guard for a host that is not
    /// among `hosts`. Either would leave open what it was meant to guard.
    pub fn check_names(&self, apps: &[String], hosts: &[&str]) -> Result<()> {
        self.written.iter().try_for_each(|Written { scope, app, host }| {
            scope.check_app(apps, app)?;
            host.iter().try_for_each(|origin| scope.check_hosts(hosts, origin))
        })
    }

    /// What is allowed, but may not be meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    fn read_filter(&mut self, table: &mut Table) -> Result<()> {
        let kind = table.choice("type", &KINDS)?.ok_or_else(|| {
            let fix = format!("set it to one of: {}", KINDS.map(|(name, _)| name).join(", "));
            table.error("type", "is missing", fix)
        })?;
        let scope = Scope::read(table)?;
        let is_guard = !matches!(kind, Kind::Headers | Kind::Cors | Kind::Redirect | Kind::Rewrite);
        if is_guard {
            scope.check_paths(table)?;
        }
        let (app, host) = (table.span("app"), is_guard.then(|| table.span("host")));
        self.written.push(Written { scope: scope.clone(), app, host });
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
        if let (Kind::BasicLogin | Kind::FormLogin, Some((_, login))) = (kind, self.logins.last()) {
            self.warnings.extend(login.unheld_roles(table, &self.users));
        }
        Ok(())
    }
}

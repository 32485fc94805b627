//! Which requests a filter is for.

use std::borrow::Cow;
use std::net::IpAddr;

use super::pattern::Pattern;
use super::rule::Original;
use crate::api::CleanPath;
use crate::config::{HostName, Result, Span, Table, did_you_mean};
use crate::exchange::{Exchange, host_name};

/// A filter and the requests that it is for.
pub type Scoped<T> = (Scope, T);

/// The keys that every filter has.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub app: Option<String>,
    hosts: Vec<HostName>,
    /// Empty for every path.
    paths: Vec<Pattern>,
    except: Vec<Pattern>,
}

/// Where a request is going.
pub struct Place<'a> {
    pub exchange: &'a Exchange,
    /// The app's name and context path.
    app: Option<(&'a str, &'a str)>,
    /// In lowercase, and without its port.
    pub host: Option<Cow<'a, str>>,
    /// The paths that it had before rewrites.
    earlier: &'a [CleanPath],
    welcome: &'a [String],
}

/// The filters for exactly this place.
pub fn covering<'a, T>(filters: &'a [Scoped<T>], place: &Place) -> impl Iterator<Item = &'a T> {
    filters.iter().filter(|(scope, _)| scope.covers(place)).map(|(_, filter)| filter)
}

/// The filters for any place that this one may stand for.
pub fn guarding<'a, T>(filters: &'a [Scoped<T>], place: &Place) -> impl Iterator<Item = &'a T> {
    filters.iter().filter(|(scope, _)| scope.guards(place)).map(|(_, filter)| filter)
}

/// The filters that would guard `page`, a path within this place's app.
pub fn guarding_page<'a, T>(
    filters: &'a [Scoped<T>],
    place: &Place,
    page: &str,
) -> impl Iterator<Item = &'a T> {
    filters.iter().filter(|(scope, _)| scope.guards_page(place, page)).map(|(_, filter)| filter)
}

impl Scope {
    pub fn read(table: &mut Table) -> Result<Self> {
        let scope = Self {
            app: table.get("app")?,
            hosts: table.list("host")?,
            paths: table.list("paths")?,
            except: table.list("except")?,
        };
        if scope.app.as_ref().is_some_and(|app| app.is_empty() || app.starts_with('/')) {
            let fix = r#"write the name, as in "shop" for /shop or "ROOT" for /"#;
            return Err(table.error("app", "is not an app's name", fix));
        }
        Ok(scope)
    }

    /// Refuses a guard whose `paths` repeat its app's own path, and so would miss what was meant.
    pub fn check_paths(&self, table: &Table) -> Result<()> {
        let Some(app) = &self.app else { return Ok(()) };
        let base = app.rsplit_once('@').map_or(&**app, |(base, _)| base);
        let context = format!("/{}", base.replace('#', "/"));
        if base == "ROOT" || !self.paths.iter().any(|pattern| pattern.starts_with(&context)) {
            return Ok(());
        }
        let problem = format!("start from the app's path, so this guards {context}{context}");
        let fix =
            format!("leave {context} out of the pattern, or remove `app` and write whole paths");
        Err(table.error("paths", problem, fix))
    }

    /// Refuses an `app` that is none of `apps`.
    pub fn check_app(&self, apps: &[String], origin: &Span) -> Result<()> {
        let is_absent = |wanted: &&String| !apps.iter().any(|name| is_named(name, wanted));
        let Some(app) = self.app.as_ref().filter(is_absent) else { return Ok(()) };
        let section = match app.rsplit_once('@') {
            Some((base, host)) => format!("[host.{host:?}.app.{base:?}]"),
            None => format!("[app.{app:?}]"),
        };
        let problem = format!("a filter is set for the app `{app}`, but there is no such app");
        let guess = if apps.is_empty() { "deploy it".into() } else { did_you_mean(app, apps) };
        Err(origin.error(problem, format!("{guess}. If it comes later, add an empty {section}")))
    }

    /// Refuses a guard's `host` that is none of `hosts`: a client could send another name.
    pub fn check_hosts(&self, hosts: &[&str], origin: &Span) -> Result<()> {
        let is_absent = |name: &&HostName| !hosts.iter().any(|host| name.matches(host));
        let Some(HostName(name)) = self.hosts.iter().find(is_absent) else { return Ok(()) };
        let problem = format!(
            "there is no [host.{name:?}], so a client could pass this guard with another Host header"
        );
        let mut fix = String::from("remove `host`, and guard by `app` or `paths`");
        if !hosts.is_empty() {
            fix = format!("{fix}; or {}", did_you_mean(name, hosts));
        }
        Err(origin.error(problem, fix))
    }

    /// Whether the request's path, before or after a rewrite, is one of this scope's.
    pub fn covers(&self, place: &Place) -> bool {
        self.has_host(place.host.as_deref()) && self.has_path(place, Pattern::matches)
    }

    /// As [`covers`](Self::covers), but true in every doubtful case.
    pub fn guards(&self, place: &Place) -> bool {
        let matches =
            |pattern: &Pattern, path: &str| pattern.matches_any_spelling(path, place.welcome);
        self.guards_host(place) && self.has_path(place, matches)
    }

    fn guards_page(&self, place: &Place, page: &str) -> bool {
        let (Some(base), Some((_, context))) = (self.base(place), place.app) else { return false };
        let path = format!("{}{page}", &context[base.len()..]);
        let matches =
            |pattern: &Pattern, path: &str| pattern.matches_any_spelling(path, place.welcome);
        self.guards_host(place) && self.lists(&path, matches)
    }

    /// What this scope's paths start from: its app's context path, or nothing. `None` if the
    /// request is for another app.
    pub fn base<'a>(&self, place: &Place<'a>) -> Option<&'a str> {
        match (&self.app, place.app) {
            (None, _) => Some(""),
            (Some(wanted), Some((name, context))) if is_named(name, wanted) => Some(context),
            _ => None,
        }
    }

    /// Also true for a request that names no host, and for an alias of a listed virtual host.
    pub fn guards_host(&self, place: &Place) -> bool {
        let virtual_host = || place.app?.0.rsplit_once('@').map(|(_, host)| host);
        place.host.is_none()
            || self.has_host(place.host.as_deref())
            || self.has_host(virtual_host())
    }

    fn has_host(&self, host: Option<&str>) -> bool {
        let is_listed = |host| self.hosts.iter().any(|name| name.matches(host));
        self.hosts.is_empty() || host.is_some_and(is_listed)
    }

    fn has_path(&self, place: &Place, matches: impl Fn(&Pattern, &str) -> bool) -> bool {
        let Some(base) = self.base(place) else { return false };
        let paths = place.earlier.iter().chain([&place.exchange.path]);
        paths.filter_map(|path| below(path, base)).any(|path| self.lists(path, &matches))
    }

    fn lists(&self, path: &str, matches: impl Fn(&Pattern, &str) -> bool) -> bool {
        (self.paths.is_empty() || self.paths.iter().any(|pattern| matches(pattern, path)))
            && !self.except.iter().any(|pattern| pattern.matches(path))
    }
}

/// Whether a filter's `app` stands for the app called `name`. `shop` stands for every host's, and
/// `shop@example.com` for one.
fn is_named(name: &str, wanted: &str) -> bool {
    name == wanted || name.rsplit_once('@').is_some_and(|(base, _)| base == wanted)
}

/// The part of `path` below `base`. The base itself is `/`.
pub fn below<'a>(path: &'a CleanPath, base: &str) -> Option<&'a str> {
    match path.as_str().strip_prefix(base)? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}

impl<'a> Place<'a> {
    pub fn new(
        exchange: &'a Exchange,
        app: Option<(&'a str, usize)>,
        welcome: &'a [String],
    ) -> Self {
        Self {
            exchange,
            app: app.map(|(name, length)| (name, &exchange.path.as_str()[..length])),
            host: host_name(&exchange.head).filter(|host| !host.is_empty()),
            earlier: exchange.head.extensions.get().map_or(&[], |Original { paths, .. }| paths),
            welcome,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.exchange.peer.address.map(|address| address.ip())
    }
}

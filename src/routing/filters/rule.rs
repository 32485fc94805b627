//! Redirects and rewrites. The first rule that matches is applied, once, so rewrites cannot loop.

use http::{StatusCode, Uri};
use regex::{Captures, Regex};

use super::scope::{Place, Scoped, below};
use super::target::{Target, encode_url, read_status, redirect};
use crate::api::CleanPath;
use crate::config::{Result, Table};
use crate::exchange::{Exchange, Response, refuse};

#[derive(Clone, Debug)]
pub struct Rule {
    /// Matches a whole decoded path.
    from: Regex,
    to: Target,
    /// `None` for a rewrite.
    status: Option<StatusCode>,
}

/// What the client asked for. A rewrite leaves this among the request's extensions.
#[derive(Clone)]
pub struct Original {
    /// Each path that was rewritten, the client's own first.
    pub paths: Vec<CleanPath>,
    uri: Uri,
}

enum Outcome {
    Redirect(StatusCode, String),
    Rewrite(CleanPath, Uri),
    BadTarget,
}

/// Applies the first rule that matches, of those that name `app`, or that name none if it is `None`.
pub fn apply(
    rules: &[Scoped<Rule>],
    exchange: &mut Exchange,
    app: Option<(&str, usize)>,
) -> Option<Response> {
    let mut rules =
        rules.iter().filter(|(scope, _)| scope.app.is_some() == app.is_some()).peekable();
    rules.peek()?;
    let place = Place::new(exchange, app, &[]);
    let outcome = rules
        .filter(|(scope, _)| scope.covers(&place))
        .find_map(|(scope, rule)| rule.outcome(place.exchange, scope.base(&place)?))?;
    match outcome {
        Outcome::Redirect(status, location) => Some(redirect(status, location)),
        Outcome::Rewrite(path, uri) => {
            let path = std::mem::replace(&mut exchange.path, path);
            let uri = std::mem::replace(&mut exchange.head.uri, uri);
            let original = Original { paths: Vec::new(), uri };
            exchange.head.extensions.get_or_insert(original).paths.push(path);
            None
        }
        Outcome::BadTarget => {
            Some(refuse(StatusCode::BAD_REQUEST, "the path is not valid once it is rewritten"))
        }
    }
}

/// The path and query that the client asked for, fit for a `Location` on the same host.
pub fn requested_target(exchange: &Exchange) -> String {
    let (path, uri) = match exchange.head.extensions.get() {
        Some(Original { paths, uri }) => (&paths[0], uri),
        None => (&exchange.path, &exchange.head.uri),
    };
    match uri.query() {
        Some(query) => format!("{}?{}", path.encoded(), encode_url(query)),
        None => path.encoded().into(),
    }
}

impl Rule {
    pub fn read_redirect(table: &mut Table) -> Result<Self> {
        Ok(Self { status: Some(read_status(table, StatusCode::FOUND)?), ..Self::read(table)? })
    }

    pub fn read_rewrite(table: &mut Table) -> Result<Self> {
        let rule = Self::read(table)?;
        if !rule.to.origin.is_empty() || rule.to.fragment.is_some() {
            let fix = r#"write a path and perhaps a query, or use type = "redirect""#;
            return Err(table.error("to", "of a rewrite cannot have a host or a fragment", fix));
        }
        Ok(rule)
    }

    fn read(table: &mut Table) -> Result<Self> {
        let from: String = table.get_or("from", ".*".into())?;
        // Compiled alone first, so that an error shows the text as it was written.
        let from = Regex::new(&from).and_then(|_| Regex::new(&format!("^(?:{from})$")));
        let from = from.map_err(|error| {
            let fix = "write it in single quotes, as in '/old/(.*)', and with no look-around";
            table.error("from", format!("is not a regular expression: {error}"), fix)
        })?;
        let to: Target = table.require("to", r#""/new/$1""#)?;
        if to.last_capture() >= from.captures_len() {
            let problem = format!("uses ${}, which `from` does not capture", to.last_capture());
            return Err(table.error("to", problem, "put that part of `from` in parentheses"));
        }
        Ok(Self { from, to, status: None })
    }

    fn outcome(&self, exchange: &Exchange, base: &str) -> Option<Outcome> {
        let captures = self.from.captures(below(&exchange.path, base)?)?;
        let outcome = self.expand(exchange, base, &captures).unwrap_or(Outcome::BadTarget);
        match &outcome {
            Outcome::Redirect(_, location) if leads_back(location, &exchange.path) => None,
            _ => Some(outcome),
        }
    }

    fn expand(&self, exchange: &Exchange, base: &str, captures: &Captures) -> Option<Outcome> {
        let path = self.to.path(base, captures)?;
        let query = self.to.query(captures, exchange.head.uri.query());
        if let Some(status) = self.status {
            let mut location = format!("{}{path}{query}", self.to.origin);
            location.extend(self.to.fragment.iter().flat_map(|fragment| ["#", fragment]));
            return Some(Outcome::Redirect(status, location));
        }
        let path = CleanPath::parse(&path).ok().filter(|path| below(path, base).is_some())?;
        let mut uri = exchange.head.uri.clone().into_parts();
        uri.path_and_query = Some(format!("{}{query}", path.encoded()).try_into().ok()?);
        Some(Outcome::Rewrite(path, Uri::from_parts(uri).ok()?))
    }
}

/// Whether a redirect would only bring the client to the same rule again.
fn leads_back(location: &str, path: &CleanPath) -> bool {
    let target = location.split(['?', '#']).next().unwrap_or_default();
    CleanPath::parse(target).is_ok_and(|target| target == *path)
}

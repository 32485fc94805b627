//! Redirects and rewrites. The first rule that matches is applied, once, so rewrites cannot loop.
//!
//! What a rule captures from the request is data: it is percent-encoded, and cannot add a query,
//! climb a directory or change the host.

use std::sync::{Arc, LazyLock};

use http::{StatusCode, Uri};
use regex::{Captures, Regex};

use super::filter::{Filter, FilterBuilder, FilterRequest, Flow, Phase};
use super::location::{
    encode_data, encode_piece, encode_url, parse_like, read_status, redirect, rewrite,
};
use super::scope::{Scope, below};
use crate::api::CleanPath;
use crate::api::pattern::MatchMode;
use crate::config::{self, FromValue, ParseError, Table};
use crate::exchange::{Exchange, refuse};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(.?)").expect("it is valid"));

#[derive(Debug)]
struct Rule {
    /// Matches a whole decoded path.
    from: Regex,
    to: RuleTarget,
    scope: Scope,
    /// `None` for a rewrite.
    status: Option<StatusCode>,
}

pub fn read_redirect(table: &mut Table, builder: &mut FilterBuilder) -> config::Result<()> {
    let status = Some(read_status(table, StatusCode::FOUND)?);
    builder.add(Phase::Rewrite, Arc::new(Rule { status, ..Rule::read(table, &builder.scope)? }));
    Ok(())
}

pub fn read_rewrite(table: &mut Table, builder: &mut FilterBuilder) -> config::Result<()> {
    let rule = Rule::read(table, &builder.scope)?;
    if !rule.to.origin.is_empty() || !rule.to.fragment.is_empty() {
        let fix = r#"write a path and perhaps a query, or use type = "redirect""#;
        return Err(table.error("to", "of a rewrite cannot have a host or a fragment", fix));
    }
    builder.add(Phase::Rewrite, Arc::new(rule));
    Ok(())
}

impl Filter for Arc<Rule> {
    fn on_request(&self, FilterRequest { exchange, base, .. }: FilterRequest) -> Flow<'_> {
        let Some(found) = self.find(&exchange.path, base) else { return Flow::Continue };
        let query = self.to.query(&found, exchange.head.uri.query());
        let (path, fragment) = (self.to.path(base, &found), found.expand(&self.to.fragment));
        path.and_then(|path| self.apply(exchange, base, &path, &query, &fragment)).unwrap_or_else(
            || {
                let reason = "the path is not valid once it is rewritten";
                Flow::Respond(refuse(StatusCode::BAD_REQUEST, reason))
            },
        )
    }
}

impl Rule {
    fn read(table: &mut Table, scope: &Scope) -> config::Result<Self> {
        let from: String = table.get_or("from", ".*".into())?;
        // Compiled alone first, so that an error shows the text as it was written.
        let from = Regex::new(&from).and_then(|_| Regex::new(&format!("^(?:{from})$")));
        let from = from.map_err(|error| {
            let fix = "write it in single quotes, as in '/old/(.*)', and with no look-around";
            table.error("from", format!("is not a regular expression: {error}"), fix)
        })?;
        let to: RuleTarget = table.require("to", r#""/new/$1""#)?;
        if to.last_capture >= from.captures_len() {
            let problem = format!("uses ${}, which `from` does not capture", to.last_capture);
            return Err(table.error("to", problem, "put that part of `from` in parentheses"));
        }
        Ok(Self { from, to, scope: scope.clone(), status: None })
    }

    fn find<'a>(&self, path: &'a CleanPath, base: &str) -> Option<Match<'a>> {
        Some(Match { captures: self.from.captures(below(path.as_str(), base)?)?, path })
    }

    /// What it would rewrite another path of the same host and app to.
    fn rewritten(&self, path: &CleanPath, base: &str) -> Option<CleanPath> {
        if !self.scope.has_path_below_base(below(path.as_str(), base)?, None, MatchMode::Strict) {
            return None;
        }
        parse_like(&self.to.path(base, &self.find(path, base)?)?, path)
    }

    /// `None` if the new path is not valid.
    fn apply(
        self: &Arc<Self>,
        exchange: &mut Exchange,
        base: &str,
        path: &str,
        query: &str,
        fragment: &str,
    ) -> Option<Flow<'_>> {
        let (clean, origin) = (parse_like(path, &exchange.path), &self.to.origin);
        if let Some(status) = self.status {
            // A redirect to the request's own path would only come to this rule again.
            if origin.is_empty() && clean.as_ref() == Some(&exchange.path) {
                return Some(Flow::Continue);
            }
            let location = format!("{origin}{path}{query}{fragment}");
            return Some(Flow::Respond(redirect(status, location)));
        }
        let path = clean.filter(|path| below(path.as_str(), base).is_some())?;
        let mut uri = exchange.head.uri.clone().into_parts();
        uri.path_and_query = Some(format!("{}{query}", path.encoded()).try_into().ok()?);
        let (rule, base) = (self.clone(), base.to_owned());
        let rule = Arc::new(move |path: &CleanPath| rule.rewritten(path, &base));
        rewrite(exchange, path, Uri::from_parts(uri).ok()?, rule);
        Some(Flow::Rewritten)
    }
}

/// A rule's `to`, in the parts of a URL.
#[derive(Debug)]
struct RuleTarget {
    /// The scheme and authority, or nothing.
    origin: String,
    path: String,
    query: String,
    /// With its `#`, or nothing.
    fragment: String,
    /// The highest `$N` that it uses.
    last_capture: usize,
}

impl RuleTarget {
    /// The encoded path below `base`. `None` if the captures have made a dot segment.
    fn path(&self, base: &str, found: &Match) -> Option<String> {
        let base = if self.origin.is_empty() { base } else { "" };
        let rest = found.expand(&self.path);
        // Two slashes at the start of a `Location` would name another host.
        let path = format!("{}/{}", encode_data(base), rest.trim_start_matches('/'));
        (!path.split('/').any(|segment| matches!(segment, "." | ".."))).then_some(path)
    }

    /// The rule's query and then the request's, with the `?`, or nothing.
    fn query(&self, found: &Match, requested: Option<&str>) -> String {
        match (&*found.expand(&self.query), &*encode_url(requested.unwrap_or_default())) {
            ("", "") => String::new(),
            (only, "") | ("", only) => format!("?{only}"),
            (own, requested) => format!("?{own}&{requested}"),
        }
    }
}

impl FromValue for RuleTarget {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = encode_url(text.trim());
        let (text, fragment) = text.split_at(text.find('#').unwrap_or(text.len()));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
        let path =
            after_scheme.map_or(text, |rest| &rest[rest.find(['/', '$']).unwrap_or(rest.len())..]);
        let origin = &text[..text.len() - path.len()];
        let is_valid = match origin {
            "" => path.starts_with(['/', '$']) && !path.starts_with("//"),
            origin => origin.parse::<Uri>().is_ok(),
        };
        if !is_valid {
            let fix = r#"write "/new/$1" or, for a redirect, "https://example.com/$1""#;
            return Err(ParseError::new("is not a path or a URL", fix));
        }
        let mut last_capture = 0;
        for found in
            [path, query, fragment].into_iter().flat_map(|part| PLACEHOLDER.captures_iter(part))
        {
            if &found[1] != "$" {
                let fix = "write $0 to $9 for a capture, and $$ for a dollar sign";
                let error = |_| ParseError::new("has a `$` that is not a capture", fix);
                last_capture = last_capture.max(found[1].parse().map_err(error)?);
            }
        }
        let [origin, path, query, fragment] = [origin, path, query, fragment].map(String::from);
        Ok(Self { origin, path, query, fragment, last_capture })
    }
}

/// What a rule has captured of a path.
struct Match<'a> {
    captures: Captures<'a>,
    path: &'a CleanPath,
}

impl Match<'_> {
    /// Fills in the `$N` and `$$` of a template that [`RuleTarget::from_text`] has checked.
    fn expand(&self, template: &str) -> String {
        let replace = |found: &Captures| match found[1].parse() {
            Ok(number) => {
                encode_piece(self.captures.get(number).map_or("", |it| it.as_str()), self.path)
            }
            Err(_) => "$".into(),
        };
        PLACEHOLDER.replace_all(template, replace).into()
    }
}

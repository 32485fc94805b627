//! Cross-origin resource sharing: says which other sites' scripts may read a reply.
//!
//! It refuses only preflights. Any other request is served, and the browser withholds the reply.

use std::time::Duration;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};

use super::target::empty_reply;
use crate::config::{FromValue, ParseError, Result, Table};
use crate::exchange::{Response, refuse};

#[derive(Debug)]
pub struct Cors {
    origins: Vec<Site>,
    methods: Tokens,
    headers: Tokens,
    expose: Option<HeaderValue>,
    credentials: bool,
    max_age: Duration,
}

#[derive(Debug, PartialEq)]
enum Site {
    Any,
    Exact(String),
    /// `https://*.example.com`, as what comes before and after the star.
    Below(String, String),
}

/// Methods or header names. `*` stands for all.
#[derive(Debug)]
struct Tokens(Vec<String>);

impl Cors {
    pub fn read(table: &mut Table) -> Result<Self> {
        let cors = Self {
            origins: table.list("origins")?,
            methods: Tokens::read(table, "methods", &["GET", "HEAD", "POST"])?,
            headers: Tokens::read(table, "headers", &["Content-Type", "Authorization"])?,
            expose: Tokens::read(table, "expose", &[])?.joined(),
            credentials: table.get_or("credentials", false)?,
            max_age: table.get_or("max_age", Duration::from_secs(1800))?,
        };
        if cors.origins.is_empty() {
            let fix = r#"add origins = ["https://example.com"], or ["*"] for every site"#;
            return Err(table.error("origins", "is missing", fix));
        }
        if cors.credentials && cors.origins.contains(&Site::Any) {
            let problem = r#"with origins = ["*"] would let every site act as your users"#;
            return Err(table.error("credentials", problem, "list the origins"));
        }
        Ok(cors)
    }

    /// The `Access-Control-Allow-Origin` that this request has earned.
    pub fn grant(&self, request: &Parts) -> Option<HeaderValue> {
        if self.origins.contains(&Site::Any) {
            return Some(HeaderValue::from_static("*"));
        }
        let origin = request.headers.get(ORIGIN)?;
        let text = origin.to_str().ok()?;
        self.origins.iter().any(|site| site.matches(text)).then(|| origin.clone())
    }

    /// Answers the request if it is a preflight.
    pub fn preflight(&self, request: &Parts) -> Option<Response> {
        if request.method != Method::OPTIONS || !request.headers.contains_key(ORIGIN) {
            return None;
        }
        let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
        let names = request.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS);
        let refusal = if self.grant(request).is_none() {
            "this origin is not allowed"
        } else if !self.methods.allows(method) {
            "this method is not allowed from other origins"
        } else if !names.iter().all(|names| self.headers.allows(names)) {
            "one of these headers is not allowed from other origins"
        } else {
            let mut reply = empty_reply(StatusCode::NO_CONTENT);
            let headers = reply.headers_mut();
            headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
            headers.extend(names.iter().map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
            headers.insert(ACCESS_CONTROL_MAX_AGE, self.max_age.as_secs().into());
            let asked = "Access-Control-Request-Method, Access-Control-Request-Headers";
            headers.insert(VARY, HeaderValue::from_static(asked));
            return Some(reply);
        };
        Some(refuse(StatusCode::FORBIDDEN, refusal))
    }

    /// Puts the grant on a reply, in place of any that the app made.
    pub fn decorate(&self, grant: Option<HeaderValue>, headers: &mut HeaderMap) {
        headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        if !self.origins.contains(&Site::Any) {
            // Also without a grant, or a cache would give that reply to an allowed origin.
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        let Some(grant) = grant else { return };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, grant);
        if self.credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        if let Some(expose) = &self.expose {
            headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, expose.clone());
        }
    }
}

impl Site {
    fn matches(&self, origin: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(exact) => origin == exact,
            Self::Below(scheme, parent) => origin.starts_with(scheme) && origin.ends_with(parent),
        }
    }
}

impl FromValue for Site {
    /// Brings an origin to the form in which browsers send it.
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if text == "*" {
            return Ok(Self::Any);
        }
        let default_port = if text.starts_with("https:") { ":443" } else { ":80" };
        let text = text.strip_suffix(default_port).unwrap_or(&text);
        let sample = text.replacen("://*.", "://any.", 1);
        let uri = sample.parse::<Uri>().ok().filter(|_| !sample.contains(['*', '@', '?', '#']));
        if !uri.is_some_and(|uri| uri.scheme().is_some() && uri.path() == "/") {
            let fix =
                r#"write "https://example.com", "https://*.example.com" or "*", with no path"#;
            return Err(ParseError::new("is not an origin", fix));
        }
        Ok(match text.split_once('*') {
            Some((scheme, parent)) => Self::Below(scheme.into(), parent.into()),
            None => Self::Exact(text.into()),
        })
    }
}

impl Tokens {
    fn read(table: &mut Table, key: &str, default: &[&str]) -> Result<Self> {
        let tokens: Vec<String> = table.list(key)?;
        if let Some(bad) = tokens.iter().find(|token| HeaderName::try_from(*token).is_err()) {
            let fix = r#"write a list with one name in each item, as in ["A", "B"]"#;
            return Err(table.error(key, format!("cannot hold {bad:?}"), fix));
        }
        Ok(Self(if table.has(key) { tokens } else { default.iter().map(|&t| t.into()).collect() }))
    }

    fn joined(&self) -> Option<HeaderValue> {
        self.0.join(", ").try_into().ok().filter(|_| !self.0.is_empty())
    }

    /// Whether it holds every item of a comma-separated list.
    fn allows(&self, list: &HeaderValue) -> bool {
        let holds =
            |item| self.0.iter().any(|token| token == "*" || token.eq_ignore_ascii_case(item));
        list.to_str().is_ok_and(|list| {
            list.split(',').map(str::trim).filter(|item| !item.is_empty()).all(holds)
        })
    }
}

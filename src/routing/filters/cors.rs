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

use super::filter::{Filter, FilterBuilder, FilterRequest, Flow, Phase};
use crate::config::{FromValue, ParseError, Result, Table, matches_glob};
use crate::exchange::{Response, headers::items, refuse};

#[derive(Debug)]
struct Cors {
    origins: Vec<OriginPattern>,
    /// Whether one of them is `*`.
    is_open: bool,
    methods: Tokens,
    headers: Tokens,
    expose: Option<HeaderValue>,
    credentials: bool,
    max_age: Duration,
}

/// Such as `https://example.com`, `https://*.example.com` or `*`.
#[derive(Debug)]
struct OriginPattern(String);

/// Methods or header names. `*` stands for all.
#[derive(Debug)]
struct Tokens(Vec<String>);

pub fn read(table: &mut Table, builder: &mut FilterBuilder) -> Result<()> {
    let origins: Vec<OriginPattern> = table.list("origins")?;
    let cors = Cors {
        is_open: origins.iter().any(|OriginPattern(origin)| origin == "*"),
        origins,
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
    if cors.credentials && cors.is_open {
        let problem = r#"with origins = ["*"] would let every site act as your users"#;
        return Err(table.error("credentials", problem, "list the origins"));
    }
    builder.add(Phase::Cors, cors);
    Ok(())
}

impl Cors {
    /// The `Access-Control-Allow-Origin` for a request from `origin`.
    fn grant(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        if self.is_open {
            return Some(HeaderValue::from_static("*"));
        }
        let text = origin?.to_str().ok()?.as_bytes();
        let is_listed = self.origins.iter().any(|it| matches_glob(&it.0, text, <[u8]>::eq));
        origin.filter(|_| is_listed).cloned()
    }

    /// Answers the request if it is a preflight.
    fn preflight(&self, request: &Parts) -> Option<Response> {
        if request.method != Method::OPTIONS || !request.headers.contains_key(ORIGIN) {
            return None;
        }
        let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
        let names = request.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS);
        let refusal = if self.grant(request.headers.get(ORIGIN)).is_none() {
            "this origin is not allowed"
        } else if !self.methods.allows(&request.headers, ACCESS_CONTROL_REQUEST_METHOD) {
            "this method is not allowed from other origins"
        } else if !self.headers.allows(&request.headers, ACCESS_CONTROL_REQUEST_HEADERS) {
            "one of these headers is not allowed from other origins"
        } else {
            let mut response = Response::default();
            *response.status_mut() = StatusCode::NO_CONTENT;
            let headers = response.headers_mut();
            headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
            headers.extend(names.iter().map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
            headers.insert(ACCESS_CONTROL_MAX_AGE, self.max_age.as_secs().into());
            let asked = "Access-Control-Request-Method, Access-Control-Request-Headers";
            headers.insert(VARY, HeaderValue::from_static(asked));
            return Some(response);
        };
        Some(refuse(StatusCode::FORBIDDEN, refusal))
    }
}

impl Filter for Cors {
    fn on_request(&self, request: FilterRequest) -> Flow<'_> {
        self.preflight(&request.exchange.head).into()
    }

    /// Puts the grant on a response, in place of any that the app made.
    fn on_response(&self, response: &mut Response, origin: Option<&HeaderValue>) {
        let headers = response.headers_mut();
        headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        if !self.is_open {
            // Also without a grant, or a cache would give that reply to an allowed origin.
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        let Some(grant) = self.grant(origin) else { return };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, grant);
        if self.credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        if let Some(expose) = &self.expose {
            headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, expose.clone());
        }
    }
}

impl FromValue for OriginPattern {
    /// Brings an origin to the form in which browsers send it.
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if text == "*" {
            return Ok(Self(text));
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
        Ok(Self(text.into()))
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

    /// Whether it holds every item of a request's header.
    fn allows(&self, request: &HeaderMap, name: HeaderName) -> bool {
        items(request, name).all(|item| {
            self.0.iter().any(|token| token == "*" || token.as_bytes().eq_ignore_ascii_case(item))
        })
    }
}

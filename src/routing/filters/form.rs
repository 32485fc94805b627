//! Serves the login and logout addresses of a form login.
//!
//! Nothing is stored for a visitor until the password is right: the address to return to travels in
//! the form, and is followed only if it is on this host.

use std::time::{Duration, Instant};

use http::header::{ALLOW, CACHE_CONTROL, HOST, ORIGIN, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::login::{Login, Logins, Prompt};
use super::page::Page;
use super::pattern::literal;
use super::rule::requested_target;
use super::scope::{Place, Scoped, below};
use super::target::{encode_data, encode_url, redirect};
use super::tickets::{Term, set_cookie};
use crate::api::{CleanPath, Error, Result};
use crate::config::{self, Table};
use crate::exchange::{Exchange, Response, error_response, refuse};
use crate::routing::auth::{Credentials, Denial};

/// Room for a return address as long as a request's head allows, encoded once more.
const LARGEST_FORM: u64 = 128 << 10;
const FORM_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Form {
    login_path: CleanPath,
    logout_path: CleanPath,
    page: Page,
    term: Term,
}

/// A request for one of a form's own two addresses.
pub struct Step {
    is_logout: bool,
    /// The context path that those addresses start from.
    base: String,
}

/// The form that this request is addressed to, if any.
pub fn endpoint<'a>(logins: &'a [Scoped<Login>], place: &Place) -> Option<(&'a Form, Step)> {
    logins.iter().find_map(|(scope, login)| {
        let Prompt::Form(form) = &login.prompt else { return None };
        let base = scope.base(place).filter(|_| scope.guards_host(place))?;
        let path = below(&place.exchange.path, base)?;
        let is_logout = path == form.logout_path.as_str();
        (is_logout || path == form.login_path.as_str())
            .then(|| (form, Step { is_logout, base: base.into() }))
    })
}

impl Form {
    pub fn read(table: &mut Table) -> config::Result<Self> {
        let mut path = |key, default: &str| {
            literal(&table.get_or(key, default.to_owned())?).ok_or_else(|| {
                table.error(key, "is not a path", format!(r#"write one such as "{default}""#))
            })
        };
        let (login_path, logout_path) =
            (path("login_path", "/login")?, path("logout_path", "/logout")?);
        if login_path == logout_path {
            return Err(table.error("logout_path", "is also `login_path`", "change one of them"));
        }
        Ok(Self { login_path, logout_path, page: Page::read(table)?, term: Term::read(table)? })
    }

    /// The reply for a visitor who has not logged in.
    pub fn ask(&self, base: &str, exchange: &Exchange) -> Response {
        let login = address(base, &self.login_path);
        uncached(if matches!(exchange.head.method, Method::GET | Method::HEAD) {
            let next = requested_target(exchange);
            redirect(StatusCode::SEE_OTHER, format!("{login}?next={}", encode_data(&next)))
        } else {
            // A redirect would lose the body, and look like success to a script.
            refuse(StatusCode::FORBIDDEN, format!("log in at {login} first"))
        })
    }

    pub async fn serve(&self, step: Step, exchange: &mut Exchange, logins: &Logins) -> Response {
        let Step { is_logout, base } = &step;
        let action = address(base, if *is_logout { &self.logout_path } else { &self.login_path });
        uncached(match exchange.head.method {
            Method::GET | Method::HEAD if *is_logout => Page::logout().reply(&action, "", "", ""),
            Method::GET | Method::HEAD => {
                self.page.reply(&action, &next(exchange, &[], base), "", "")
            }
            Method::POST if !is_same_origin(&exchange.head.headers) => {
                refuse(StatusCode::FORBIDDEN, "the form was sent from another site")
            }
            Method::POST if *is_logout => {
                change_ticket(exchange, logins, None, address(base, &self.login_path))
            }
            Method::POST => match read_form(exchange).await {
                Ok(form) => self.log_in(&form, exchange, base, logins).await,
                Err(error) => error_response(&error),
            },
            _ => {
                let mut reply = refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST");
                reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD, POST"));
                reply
            }
        })
    }

    async fn log_in(
        &self,
        form: &[u8],
        exchange: &Exchange,
        base: &str,
        logins: &Logins,
    ) -> Response {
        let Some((name, password)) = field(form, "username").zip(field(form, "password")) else {
            let reason = "send `username` and `password` as application/x-www-form-urlencoded";
            return refuse(StatusCode::BAD_REQUEST, reason);
        };
        let (authenticator, next) = (&logins.authenticator, next(exchange, form, base));
        let client = exchange.peer.address.map(|address| address.ip());
        let verdict =
            authenticator.check(Credentials { name: name.clone(), password }, client).await;
        match verdict.and_then(|user| authenticator.users().get(&user.name).ok_or(Denial::Wrong)) {
            Ok(account) => {
                let ticket = logins.tickets.issue(account, self.term, Instant::now());
                change_ticket(exchange, logins, Some(&ticket), next)
            }
            Err(denial) => {
                let (status, message) = match denial {
                    // A 401 would need a challenge, and the browser would then show its own box.
                    Denial::Wrong => (StatusCode::FORBIDDEN, "The name or password is wrong."),
                    Denial::LockedOut(_) => {
                        (denial.error().status(), "Too many wrong passwords. Try again later.")
                    }
                    Denial::Busy => (denial.error().status(), "The server is busy. Try again."),
                };
                let mut reply =
                    self.page.reply(&address(base, &self.login_path), &next, message, &name);
                *reply.status_mut() = status;
                denial.add_headers(reply.headers_mut(), None);
                reply
            }
        }
    }
}

/// Ends the request's ticket, gives the browser a new one or none, and sends it on.
fn change_ticket(
    exchange: &Exchange,
    logins: &Logins,
    ticket: Option<&str>,
    to: String,
) -> Response {
    logins.tickets.revoke(&exchange.head.headers);
    let mut reply = redirect(StatusCode::SEE_OTHER, to);
    reply.headers_mut().insert(SET_COOKIE, set_cookie(ticket, exchange.peer.secure));
    reply
}

fn address(base: &str, path: &CleanPath) -> String {
    format!("{}{}", encode_data(base), path.encoded())
}

/// Where to go after logging in: what the form or the query asks for, if that is on this host.
fn next(exchange: &Exchange, form: &[u8], base: &str) -> String {
    let query = exchange.head.uri.query().unwrap_or_default().as_bytes();
    // Encoding disarms the backslashes and tabs that browsers would read as a second slash.
    let asked = field(form, "next").or_else(|| field(query, "next")).map(|next| encode_url(&next));
    let local = asked.filter(|next| next.starts_with('/') && !next.starts_with("//"));
    local.unwrap_or_else(|| format!("{}/", encode_data(base)))
}

fn field(form: &[u8], name: &str) -> Option<String> {
    form_urlencoded::parse(form).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Browsers say where a POST comes from. A client that says nothing is no browser, and so cannot
/// have been tricked by a page.
fn is_same_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin" || site == "none";
    }
    let Some(origin) = headers.get(ORIGIN) else { return true };
    let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    authority.zip(headers.get(HOST)).is_some_and(|((_, authority), host)| {
        authority.as_bytes().eq_ignore_ascii_case(host.as_bytes())
    })
}

async fn read_form(exchange: &mut Exchange) -> Result<Vec<u8>> {
    let mut form = Vec::new();
    let Some(mut upload) = exchange.body.take() else { return Ok(form) };
    upload.limit_to(LARGEST_FORM)?;
    let read = async {
        while let Some(piece) = upload.next_chunk().await? {
            form.extend_from_slice(&piece);
        }
        Ok::<_, Error>(form)
    };
    tokio::time::timeout(FORM_TIME, read).await.unwrap_or_else(|_| Err(upload.stalled()))
}

fn uncached(mut reply: Response) -> Response {
    reply.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    reply
}

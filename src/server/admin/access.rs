//! Who may ask what of the admin port.
//!
//! Other sites are turned away before any password is asked for, so they can neither raise a login
//! prompt nor use up a user's tries.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};

use super::provenance::{self, INTENT_HEADER};
use super::{AdminConfig, Seats};
use crate::api::{Error, Request, Result, User};
use crate::routing::auth::{Authenticator, Credentials, Denial, Users, basic_challenge};

/// Tomcat's role for the text API. A user who has roles needs it for any change.
const CHANGING_ROLE: &str = "manager-script";

/// What a request asks for, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// To see the figures, which a client on this machine may do with no login.
    Watch,
    /// To run a command that changes nothing.
    Inspect,
    Change,
}

pub(super) struct Doorman {
    /// Keeps lock-outs and verified passwords across reloads.
    memory: Authenticator,
    seats: Seats,
}

impl Doorman {
    /// Each request that waits for a password's hash takes one of `seats`.
    pub fn new(seats: Seats) -> Self {
        Self { memory: Authenticator::new(&Users::default(), None), seats }
    }

    /// Lets the request in, with its user attached, or gives the refusal.
    pub fn admit(&self, request: &mut Request, settings: &AdminConfig, need: Need) -> Result<()> {
        let name = provenance::rebindable_host(request);
        // Beyond loopback every name needs a login, and a browser keeps logins by name.
        let checks_names = settings.is_loopback() || !settings.hosts.is_empty();
        if name.as_ref().is_some_and(|name| checks_names && !settings.hosts.contains(name)) {
            return forbid("this host name is not in `hosts` under [admin]");
        }
        if provenance::is_from_another_site(request) {
            return forbid("a page on another site may not use the admin port");
        }
        if need == Need::Change && provenance::may_be_steered(request) {
            return forbid(format!("a browser must send `{INTENT_HEADER}: 1` to change anything"));
        }
        let is_local = settings.is_loopback() && name.is_none() && provenance::is_local(request);
        if need == Need::Watch && is_local && !settings.require_login {
            return Ok(());
        }
        if settings.users.is_empty() {
            return forbid(
                "this needs a user: run `quaycat passwd`, and set `users` under [admin]",
            );
        }
        let user = self.log_in(request, &settings.users)?;
        let is_limited = !user.roles.is_empty() && !user.roles.iter().any(|r| r == CHANGING_ROLE);
        if need == Need::Change && is_limited {
            return forbid(format!("this needs the role `{CHANGING_ROLE}`"));
        }
        request.extensions_mut().insert(user);
        Ok(())
    }

    fn log_in(&self, request: &Request, users: &Users) -> Result<Arc<User>> {
        let Some(credentials) = Credentials::from_basic(request.headers()) else {
            return Err(deny(request, Denial::Wrong));
        };
        let authenticator = Authenticator::new(users, Some(&self.memory));
        let address = request.peer().address.map(|address| address.ip());
        let mut check = pin!(authenticator.check(credentials, address));
        // A password that is already known needs no seat. One that finds no seat is still hashed,
        // so a right one is known by the time it is tried again.
        let verdict = match check.as_mut().now_or_never() {
            Some(verdict) => verdict,
            None => match self.seats.try_acquire() {
                Ok(_seat) => tokio::runtime::Builder::new_current_thread().build()?.block_on(check),
                Err(_) => Err(Denial::Busy),
            },
        };
        verdict.map_err(|denial| deny(request, denial))
    }
}

/// The name of the user that was admitted, for the log.
pub(super) fn user_name(request: &Request) -> &str {
    request.extensions().get::<Arc<User>>().map_or("nobody", |user| &user.name)
}

fn deny(request: &Request, denial: Denial) -> Error {
    let mut headers = HeaderMap::new();
    denial.add_headers(&mut headers, Some(&basic_challenge("Quaycat admin")));
    headers.iter().for_each(|(name, value)| request.add_reply_header(name.clone(), value.clone()));
    denial.error()
}

fn forbid(reason: impl Into<String>) -> Result<()> {
    Err(Error::new(StatusCode::FORBIDDEN, reason))
}

//! Lets only users with the right roles past.
//!
//! Every login filter that guards a request must be satisfied, each by any one of its roles. The
//! first of them decides how the user is asked.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, StatusCode};

use super::form::Form;
use super::scope::{Place, Scoped};
use super::tickets::Tickets;
use crate::api::User;
use crate::config::{self, Table, did_you_mean};
use crate::exchange::{Response, error_response, refuse};
use crate::routing::auth::{Authenticator, Credentials, Denial, Users, basic_challenge};

#[derive(Clone, Debug)]
pub struct Login {
    /// Empty for every user.
    roles: Vec<String>,
    pub prompt: Prompt,
}

#[derive(Clone, Debug)]
pub enum Prompt {
    /// With its challenge.
    Basic(HeaderValue),
    Form(Form),
}

/// What all login filters share: a user who has logged in to one is known to the others.
pub struct Logins {
    pub authenticator: Authenticator,
    pub tickets: Arc<Tickets>,
}

impl Login {
    pub fn read_basic(table: &mut Table, users: &Users) -> config::Result<Self> {
        let challenge = basic_challenge(&table.get_or("realm", String::from("Restricted"))?);
        Ok(Self { roles: read_roles(table, users)?, prompt: Prompt::Basic(challenge) })
    }

    pub fn read_form(table: &mut Table, users: &Users) -> config::Result<Self> {
        Ok(Self { roles: read_roles(table, users)?, prompt: Prompt::Form(Form::read(table)?) })
    }

    /// Only warnings: taking away the last holder of a role must not make a reload fail.
    pub fn unheld_roles(&self, table: &Table, users: &Users) -> Vec<String> {
        let mut held: Vec<&String> = users.accounts().flat_map(|it| &it.user.roles).collect();
        held.sort();
        held.dedup();
        let warning = |role: &String| {
            let problem = format!("names `{role}`, which no user has");
            table.error("roles", problem, did_you_mean(role, &held)).to_string()
        };
        self.roles.iter().filter(|role| !held.contains(role)).map(warning).collect()
    }

    pub fn admits(&self, user: &User) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| user.roles.contains(role))
    }
}

fn read_roles(table: &mut Table, users: &Users) -> config::Result<Vec<String>> {
    if users.is_empty() {
        let fix = r#"add [users], with a line such as ann = "<output of quaycat passwd>""#;
        return Err(table.error("type", "is a login, but there are no users", fix));
    }
    let roles: Vec<String> = table.list("roles")?;
    if roles.is_empty() && table.has("roles") {
        return Err(table.error("roles", "is empty", "remove it to admit every user"));
    }
    Ok(roles)
}

impl Logins {
    pub fn new(users: &Users, previous: Option<&Self>) -> Self {
        let authenticator = Authenticator::new(users, previous.map(|it| &it.authenticator));
        let tickets = previous.map(|previous| previous.tickets.clone()).unwrap_or_default();
        Self { authenticator, tickets }
    }

    /// The user, if a login guards this place, or the reply for someone who may not enter.
    pub async fn identify(
        &self,
        logins: &[Scoped<Login>],
        place: &Place<'_>,
    ) -> Result<Option<Arc<User>>, Box<Response>> {
        let mut guards = logins.iter().filter(|(scope, _)| scope.guards(place));
        let Some((scope, first)) = guards.next() else { return Ok(None) };
        let user = match &first.prompt {
            // Boxed to keep the future of a request with no login small.
            Prompt::Basic(challenge) => Box::pin(self.basic(place, challenge)).await?,
            Prompt::Form(form) => {
                let (headers, users) = (&place.exchange.head.headers, self.authenticator.users());
                let user = self.tickets.holder(headers, users, Instant::now());
                user.ok_or_else(|| form.ask(scope.base(place).unwrap_or_default(), place.exchange))?
            }
        };
        if first.admits(&user) && guards.all(|(_, login)| login.admits(&user)) {
            return Ok(Some(user));
        }
        Err(refuse(StatusCode::FORBIDDEN, "your account lacks the role that this needs").into())
    }

    async fn basic(
        &self,
        place: &Place<'_>,
        challenge: &HeaderValue,
    ) -> Result<Arc<User>, Box<Response>> {
        let verdict = match Credentials::from_basic(&place.exchange.head.headers) {
            Some(credentials) => self.authenticator.check(credentials, place.address()).await,
            None => Err(Denial::Wrong),
        };
        verdict.map_err(|denial| {
            let mut reply = error_response(&denial.error());
            denial.add_headers(reply.headers_mut(), Some(challenge));
            reply.into()
        })
    }
}

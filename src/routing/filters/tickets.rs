//! Remembers who has logged in through a form, by a random token in a cookie.
//!
//! Only a right password makes a ticket, and each user has a bounded number, so nobody can push out
//! another's. A ticket holds no roles: the user is looked up on every request, and a reload that
//! removes the user or changes the password ends it.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderValue};

use crate::api::User;
use crate::config::{Result, Table};
use crate::exchange::headers::cookies;
use crate::routing::auth::{Account, PasswordHash, Users, secret};

const COOKIE_NAME: &str = "quaycat_login";
const MOST_PER_USER: usize = 1000;

type Token = [u8; 32];

/// Tickets by user name and token. The cookie holds both.
#[derive(Default)]
pub struct Tickets(Mutex<HashMap<String, HashMap<Token, Ticket>>>);

/// How long a ticket lasts.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    idle_timeout: Duration,
    lifetime: Duration,
}

struct Ticket {
    password: PasswordHash,
    term: Term,
    issued: Instant,
    used: Instant,
}

impl Term {
    pub fn read(table: &mut Table) -> Result<Self> {
        Ok(Self {
            idle_timeout: table.timeout("idle_timeout", Duration::from_mins(30))?,
            lifetime: table.timeout("lifetime", Duration::from_hours(12))?,
        })
    }
}

impl Ticket {
    fn is_live(&self, now: Instant) -> bool {
        now < self.used + self.term.idle_timeout && now < self.issued + self.term.lifetime
    }
}

impl Tickets {
    /// Makes a ticket, and gives the cookie's value.
    pub fn issue(&self, account: &Account, term: Term, now: Instant) -> String {
        let (name, token) = (&account.user.name, secret());
        let mut all = self.0.lock();
        let own = all.entry(name.clone()).or_default();
        own.retain(|_, ticket| ticket.is_live(now));
        if own.len() >= MOST_PER_USER
            && let Some((&stalest, _)) = own.iter().min_by_key(|(_, ticket)| ticket.used)
        {
            own.remove(&stalest);
        }
        let password = account.password.clone();
        own.insert(token, Ticket { password, term, issued: now, used: now });
        URL_SAFE_NO_PAD.encode([&token, name.as_bytes()].concat())
    }

    /// The user whose live ticket the request carries.
    pub fn holder(&self, request: &HeaderMap, users: &Users, now: Instant) -> Option<Arc<User>> {
        presented(request).find_map(|(name, token)| {
            let account = users.get(&name)?;
            let mut all = self.0.lock();
            let ticket = all.get_mut(&name)?.get_mut(&token)?;
            (ticket.is_live(now) && ticket.password == account.password).then(|| {
                ticket.used = now;
                account.user.clone()
            })
        })
    }

    /// Ends the tickets that the request carries.
    pub fn revoke(&self, request: &HeaderMap) {
        for (name, token) in presented(request) {
            if let Some(own) = self.0.lock().get_mut(&name) {
                own.remove(&token);
            }
        }
    }
}

/// The `Set-Cookie` that stores a value from [`Tickets::issue`], or clears it.
pub fn set_cookie(value: Option<&str>, secure: bool) -> HeaderValue {
    let cookie = format!(
        "{COOKIE_NAME}={}; Path=/; HttpOnly; SameSite=Lax{}{}",
        value.unwrap_or_default(),
        if secure { "; Secure" } else { "" },
        if value.is_none() { "; Max-Age=0" } else { "" },
    );
    cookie.try_into().expect("base64 is valid in a header")
}

fn presented(request: &HeaderMap) -> impl Iterator<Item = (String, Token)> {
    cookies(request, COOKIE_NAME).filter_map(|value| {
        let bytes = URL_SAFE_NO_PAD.decode(value).ok()?;
        let (token, name) = bytes.split_first_chunk()?;
        Some((str::from_utf8(name).ok()?.to_owned(), *token))
    })
}

#[cfg(test)]
mod tests {
    use http::header::COOKIE;

    use super::*;
    use crate::config::Document;
    use crate::routing::auth::hash_password;

    const MINUTE: Duration = Duration::from_mins(1);
    const TERM: Term =
        Term { idle_timeout: Duration::from_mins(2), lifetime: Duration::from_mins(5) };

    fn users() -> Users {
        let conf = format!("ann = '{0}'\nbob = '{0}'", hash_password("x"));
        Document::parse("users", &conf, "/".into()).unwrap().read(Users::read).unwrap()
    }

    fn log_in(tickets: &Tickets, account: Option<&Account>, now: Instant) -> HeaderMap {
        let cookie = format!("a=é; {COOKIE_NAME}={}", tickets.issue(account.unwrap(), TERM, now));
        HeaderMap::from_iter([(COOKIE, cookie.as_bytes().try_into().unwrap())])
    }

    #[test]
    fn a_ticket_ends_when_idle_and_at_its_lifetime() {
        let (tickets, users, start) = (Tickets::default(), users(), Instant::now());
        let [idle, busy] = [(); 2].map(|()| log_in(&tickets, users.get("ann"), start));
        let live = |request, minutes: u32| {
            tickets.holder(request, &users, start + minutes * MINUTE).is_some()
        };
        assert!(!live(&idle, 2));
        assert_eq!([1, 2, 3, 4, 5].map(|at| live(&busy, at)), [true, true, true, true, false]);
    }

    #[test]
    fn many_logins_push_out_only_that_users_stalest() {
        let (tickets, users, start) = (Tickets::default(), users(), Instant::now());
        let [ann, bob] = ["ann", "bob"].map(|name| log_in(&tickets, users.get(name), start));
        for _ in 0..MOST_PER_USER {
            log_in(&tickets, users.get("ann"), start + MINUTE);
        }
        assert_eq!(tickets.0.lock()["ann"].len(), MOST_PER_USER);
        assert!(tickets.holder(&ann, &users, start + MINUTE).is_none());
        assert!(tickets.holder(&bob, &users, start + MINUTE).is_some());
    }
}

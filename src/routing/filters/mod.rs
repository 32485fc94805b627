//! The filters that the conf file sets. They run on I/O threads, for every kind of app.
//!
//! Kinds run in a fixed order, whatever the order of the file: redirects and rewrites, redirect to
//! HTTPS, addresses, rate limits, CORS preflights, then logins. So no filter can be placed where it
//! would let a request round a guard. Filters of one kind run in the file's order.

mod address;
mod cors;
mod decoration;
mod form;
mod headers;
mod https;
mod login;
mod page;
mod pattern;
mod rate;
mod rule;
mod scope;
mod settings;
mod target;
mod tickets;

use std::sync::Arc;

pub use decoration::Decoration;
pub use settings::FiltersConfig;

use crate::exchange::{Exchange, Response};
use login::Logins;
use rate::Limiter;
use scope::{Place, Scoped, covering, guarding, guarding_page};

/// The filters of one version of the conf file, with what they remember.
pub struct Filters {
    settings: FiltersConfig,
    limiters: Vec<Scoped<Arc<Limiter>>>,
    logins: Logins,
}

impl Filters {
    /// Logins, lock-outs and the counts of unchanged rate limits carry over from `previous`.
    pub fn new(settings: &FiltersConfig, previous: Option<&Self>) -> Self {
        let limiters = previous.map_or(&[][..], |previous| &previous.limiters);
        Self {
            settings: settings.clone(),
            limiters: rate::limiters(&settings.rates, limiters),
            logins: Logins::new(&settings.users, previous.map(|previous| &previous.logins)),
        }
    }

    /// Whether there is no filter, so that the other methods need not be called.
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    /// Applies the first redirect or rewrite that names no app and matches. It is called before an
    /// app is chosen. A reply is final, and already decorated.
    pub fn rewrite(&self, exchange: &mut Exchange) -> Option<Response> {
        let mut reply = rule::apply(&self.settings.rules, exchange, None)?;
        Decoration::new(&self.settings, &Place::new(exchange, None, &[])).apply(&mut reply);
        Some(reply)
    }

    /// Runs every other filter, with the chosen app's name, the length of its context path and its
    /// welcome files. With no reply the request goes on, to `exchange.path` as it now is, which is
    /// in the same app.
    pub async fn admit(
        &self,
        exchange: &mut Exchange,
        app: Option<(&str, usize)>,
        welcome: &[String],
    ) -> (Option<Response>, Decoration) {
        let settings = &self.settings;
        let moved = app.and_then(|_| rule::apply(&settings.rules, exchange, app));
        let place = Place::new(exchange, app, welcome);
        let mut decoration = Decoration::new(settings, &place);
        if let Some(reply) = moved.or_else(|| self.screen(&place)) {
            return (Some(reply), decoration);
        }
        if let Some((form, step)) = form::endpoint(&settings.logins, &place) {
            // Boxed to keep every other request's future small.
            let reply = Box::pin(form.serve(step, exchange, &self.logins)).await;
            return (Some(reply), decoration);
        }
        match self.logins.identify(&settings.logins, &place).await {
            Ok(None) => (None, decoration),
            Ok(user) => {
                exchange.peer.user = user;
                decoration.private = true;
                (None, decoration)
            }
            Err(refusal) => (Some(*refusal), decoration),
        }
    }

    /// Whether `page`, a path within the app, is behind a guard that an admitted request has not
    /// satisfied, and so must not be sent in place of what it asked for.
    pub fn withholds(
        &self,
        page: &str,
        exchange: &Exchange,
        app: Option<(&str, usize)>,
        welcome: &[String],
    ) -> bool {
        let (settings, place) = (&self.settings, &Place::new(exchange, app, welcome));
        let user = exchange.peer.user.as_ref();
        guarding_page(&settings.https, place, page).any(|https| https.redirect(place).is_some())
            || guarding_page(&settings.addresses, place, page).any(|it| it.check(place).is_some())
            || guarding_page(&settings.logins, place, page)
                .any(|login| !user.is_some_and(|user| login.admits(user)))
    }

    /// The filters that answer without knowing who the user is.
    fn screen(&self, place: &Place) -> Option<Response> {
        let (settings, exchange) = (&self.settings, place.exchange);
        guarding(&settings.https, place)
            .find_map(|https| https.redirect(place))
            .or_else(|| guarding(&settings.addresses, place).find_map(|list| list.check(place)))
            .or_else(|| guarding(&self.limiters, place).find_map(|limiter| limiter.check(place)))
            .or_else(|| covering(&settings.cors, place).next()?.preflight(&exchange.head))
    }
}

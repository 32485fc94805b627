//! The cookies of one pretended browser.

use std::collections::BTreeMap;

use http::HeaderMap;
use http::header::SET_COOKIE;

/// Values by path and name, all still encoded.
#[derive(Default)]
pub(super) struct Jar(BTreeMap<(String, String), String>);

impl Jar {
    /// Takes in the cookies that a reply sets or removes.
    pub fn update(&mut self, headers: &HeaderMap) {
        let values = headers.get_all(SET_COOKIE).iter();
        for cookie in values.filter_map(|value| cookie::Cookie::parse(value.to_str().ok()?).ok()) {
            let key = (cookie.path().unwrap_or("/").to_owned(), cookie.name().to_owned());
            match cookie.max_age() {
                Some(age) if !age.is_positive() => self.0.remove(&key),
                _ => self.0.insert(key, cookie.value().to_owned()),
            };
        }
    }

    /// The `Cookie` header for a path, longest scope first.
    pub fn header(&self, path: &str) -> Option<String> {
        let covers = |scope: &str| {
            let rest = path.strip_prefix(scope);
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') || scope.ends_with('/')
            })
        };
        let cookies = self.0.iter().rev().filter(|((scope, _), _)| covers(scope));
        let pairs: Vec<_> = cookies.map(|((_, name), value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }
}

//! Reading and setting cookies.

use std::borrow::Cow;
use std::time::Duration;

use http::header::SET_COOKIE;
use percent_encoding::percent_decode;

use super::{Error, Request, Result, path};

/// A cookie to set. Unless changed, it is `HttpOnly` and `SameSite=Lax`, is `Secure` over TLS,
/// belongs to the app's path and ends when the browser closes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cookie(cookie::Cookie<'static>);

/// Which requests from other sites carry a cookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SameSite {
    /// None of them.
    Strict,
    /// Only a followed link.
    Lax,
    /// All of them. Browsers accept it only over TLS.
    None,
}

impl Cookie {
    /// A cookie with any name and value: both are percent-encoded on the way.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        let cookie = cookie::Cookie::new(name.into(), value.into());
        Self(cookie).http_only(true).same_site(SameSite::Lax)
    }

    /// A cookie that removes the one of this name, path and domain.
    pub fn removal(name: impl Into<String>) -> Self {
        Self::new(name, "").max_age(Duration::ZERO)
    }

    /// Keeps it for this long.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.0.set_max_age(age.try_into().unwrap_or(cookie::time::Duration::MAX));
        self
    }

    /// Sends it only to this path of the server, written as in a URL.
    pub fn path(mut self, path: impl Into<String>) -> Self {
        self.0.set_path(path.into());
        self
    }

    /// Sends it to this domain and all below it.
    pub fn domain(mut self, domain: impl Into<String>) -> Self {
        self.0.set_domain(domain.into());
        self
    }

    /// Whether it is hidden from scripts.
    pub fn http_only(mut self, hidden: bool) -> Self {
        self.0.set_http_only(hidden);
        self
    }

    /// Which requests from other sites carry it.
    pub fn same_site(mut self, rule: SameSite) -> Self {
        self.0.set_same_site(match rule {
            SameSite::Strict => cookie::SameSite::Strict,
            SameSite::Lax => cookie::SameSite::Lax,
            SameSite::None => cookie::SameSite::None,
        });
        self
    }
}

impl Request {
    /// The decoded value of the first cookie of this name.
    pub fn cookie(&self, name: &str) -> Option<Cow<'_, str>> {
        self.cookies().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    /// The decoded name and value of every cookie, in the order sent.
    pub fn cookies(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        // Split as bytes, so that another app's cookie in Latin-1 does not hide ours.
        let headers = (0..).map_while(|index| self.head.header("cookie", index));
        headers.flat_map(|header| header.split(|&byte| byte == b';')).filter_map(|pair| {
            let mut halves = pair.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
            let (name, value) = (halves.next()?, halves.next()?);
            let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
            let decode = |text| percent_decode(text).decode_utf8_lossy();
            Some((decode(name), decode(unquoted.unwrap_or(value))))
        })
    }

    /// Sets a cookie on whichever reply is sent, even an error page.
    ///
    /// A 500 if its path or domain holds what a cookie cannot.
    pub fn set_cookie(&self, Cookie(mut cookie): Cookie) -> Result<()> {
        if cookie.path().into_iter().chain(cookie.domain()).any(|text| text.contains(';')) {
            return Err(Error::internal("the path or domain of a cookie holds a semicolon"));
        }
        if cookie.path().is_none() {
            let context = Some(self.context_path()).filter(|context| !context.is_empty());
            cookie.set_path(path::encode(context.unwrap_or("/")).into_owned());
        }
        if self.peer().secure {
            cookie.set_secure(true);
        }
        self.add_reply_header(SET_COOKIE, cookie.encoded().to_string().try_into()?);
        Ok(())
    }
}

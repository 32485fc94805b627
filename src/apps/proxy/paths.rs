//! Translates paths: a request's to the upstream's, and those in its response back again.

use std::borrow::Cow;

use http::header::{CONTENT_LOCATION, LOCATION, SET_COOKIE};
use http::{HeaderMap, StatusCode};

use crate::api::{CleanPath, EncodedSlash, Error, Result};
use crate::exchange::headers::edit_values;

/// A request's path, encoded, and where its context path ends.
pub struct Paths<'a> {
    whole: Cow<'a, str>,
    context_end: usize,
}

/// The names that a URL in a response may have for the app.
pub struct Hosts<'a> {
    /// The `Host` that the client sent.
    pub public: Option<&'a str>,
    pub is_secure: bool,
    pub upstream: &'a str,
}

impl<'a> Paths<'a> {
    /// `raw` is the path as the client wrote it.
    pub fn new(path: &'a CleanPath, raw: &str, context_length: usize) -> Result<Self> {
        let whole = path.encoded();
        let has_kept_escapes = path.as_str().contains('%')
            && CleanPath::parse_with(raw, EncodedSlash::Keep).is_ok_and(|kept| kept == *path);
        // An upstream that decodes the slashes must not then find a `..`.
        if has_kept_escapes
            && path.as_str().replace("%2F", "/").split('/').any(|name| matches!(name, "." | ".."))
        {
            let reason = "the path has a dot segment beside an encoded slash";
            return Err(Error::new(StatusCode::BAD_REQUEST, reason));
        }
        // Encoding changes lengths but not the number of segments.
        let context = path.as_str().get(..context_length).unwrap_or_default().trim_end_matches('/');
        let depth = context.bytes().filter(|&byte| byte == b'/').count();
        Ok(Self { context_end: end_of_segments(&whole, depth), whole })
    }

    /// Keeps the client's own spelling, if that has the same segments as the canonical path.
    pub fn with_spelling(self, raw: &'a str) -> Self {
        let is_dropped =
            |segment: &str| matches!(segment, "" | "." | "..") || segment.contains(';');
        if raw.strip_suffix('/').unwrap_or(raw).split('/').skip(1).any(is_dropped) {
            return self;
        }
        let depth = self.context().bytes().filter(|&byte| byte == b'/').count();
        Self { context_end: end_of_segments(raw, depth), whole: raw.into() }
    }

    pub fn whole(&self) -> &str {
        &self.whole
    }

    pub fn unchanged(raw: &'a str) -> Self {
        Self { whole: raw.into(), context_end: 0 }
    }

    /// The app's context path. It is empty for the root.
    pub fn context(&self) -> &str {
        &self.whole[..self.context_end]
    }

    /// Whether `/shop` would be sent as `/`, so that the page's relative links would break.
    pub fn needs_final_slash(&self, prefix: Option<&str>) -> bool {
        prefix == Some("") && self.context_end == self.whole.len()
    }

    /// The path to ask the upstream for, in two parts.
    pub fn target<'b>(&'b self, prefix: Option<&'b str>) -> [&'b str; 2] {
        match [prefix.unwrap_or(self.context()), &self.whole[self.context_end..]] {
            ["", ""] => ["/", ""],
            parts => parts,
        }
    }

    /// Makes redirects and cookies name what the client sees.
    pub fn rewrite(&self, headers: &mut HeaderMap, prefix: Option<&str>, hosts: &Hosts) {
        let prefix = prefix.filter(|prefix| *prefix != self.context());
        for name in [LOCATION, CONTENT_LOCATION] {
            edit_values(headers, name, |url| {
                self.public_url(str::from_utf8(url).ok()?, prefix, hosts)
            });
        }
        if let Some(prefix) = prefix {
            edit_values(headers, SET_COOKIE, |cookie| Some(self.public_cookie(cookie, prefix)));
        }
    }

    fn public_url(&self, url: &str, prefix: Option<&str>, hosts: &Hosts) -> Option<Vec<u8>> {
        let (start, path) = match split_url(url) {
            None if url.starts_with('/') => (Cow::from(""), url),
            None => return None,
            Some((named, path)) if hosts.public.is_some_and(|host| is_same_host(host, named)) => {
                (url[..url.len() - path.len()].into(), path)
            }
            Some((named, path)) if is_same_host(hosts.upstream, named) => {
                let scheme = if hosts.is_secure { "https" } else { "http" };
                (format!("{scheme}://{}", hosts.public?).into(), path)
            }
            Some(_) => return None,
        };
        let path = match prefix.and_then(|prefix| strip_segments(prefix, path)) {
            Some(rest) => Cow::from([self.context(), rest].concat()),
            None => path.into(),
        };
        // Without a scheme and host before it, a path must neither be empty nor read as `//host`.
        let lead = match path.as_bytes() {
            _ if !start.is_empty() => &start,
            [b'/', b'/' | b'\\', ..] => "/.",
            [b'/', ..] => "",
            _ => "/",
        };
        Some([lead, &path].concat().into())
    }

    fn public_cookie(&self, cookie: &[u8], prefix: &str) -> Vec<u8> {
        let mut parts: Vec<Cow<[u8]>> = cookie.split(|&byte| byte == b';').map(Cow::from).collect();
        // Browsers refuse such a cookie with any path but the root.
        if !cookie.get(..7).is_some_and(|start| start.eq_ignore_ascii_case(b"__Host-")) {
            for attribute in &mut parts[1..] {
                if let Some((name, path)) = str::from_utf8(attribute).unwrap_or("").split_once('=')
                    && name.trim().eq_ignore_ascii_case("path")
                    && let Some(rest) = strip_segments(prefix, path.trim())
                {
                    // `/shop/` would keep the cookie from `/shop` itself.
                    let path = [self.context(), if rest == "/" { "" } else { rest }].concat();
                    let path = if path.is_empty() { "/" } else { &path };
                    *attribute = format!("{name}={path}").into_bytes().into();
                }
            }
        }
        parts.join(&b';')
    }
}

/// Where the first `count` segments of `path` end.
fn end_of_segments(path: &str, count: usize) -> usize {
    path.match_indices('/').nth(count).map_or(path.len(), |(at, _)| at)
}

/// The authority of an HTTP URL, and all that follows it.
fn split_url(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("//")?;
    let is_http = ["", "http:", "https:"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
    is_http.then(|| rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())))
}

fn is_same_host(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|host| host.strip_suffix(":80").unwrap_or(host));
    one.eq_ignore_ascii_case(other)
}

/// What follows `prefix`, if that is whole segments at the start of `path`.
fn strip_segments<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(prefix)
        .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#', ';']))
}

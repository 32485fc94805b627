//! An app's name, and the path that it is served at.

use std::fmt;

/// Names an app: `shop` is served at `/shop`, `ROOT` at `/`, and `api#v2` at `/api/v2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppName {
    /// `None` for the default host.
    pub host: Option<String>,
    base: String,
}

impl AppName {
    /// `None` if no request's path could match it.
    pub fn new(host: Option<&str>, base: &str) -> Option<Self> {
        let name = Self { host: host.map(Into::into), base: base.into() };
        let is_segment = |segment: &str| {
            let reserved = |c: char| "/\\".contains(c) || c.is_control();
            !segment.is_empty() && !segment.starts_with('.') && !segment.contains(reserved)
        };
        base.split('#').all(is_segment).then_some(name)
    }

    /// The app that is served at `path`: the inverse of [`context_path`](Self::context_path).
    pub fn at_path(host: Option<&str>, path: &str) -> Option<Self> {
        if matches!(path, "" | "/") {
            return Self::new(host, "ROOT");
        }
        let segments = path.strip_prefix('/').filter(|path| !path.contains('#'))?;
        Self::new(host, &segments.trim_end_matches('/').replace('/', "#"))
    }

    /// The name without its host, as its folder or zip is called.
    pub fn base(&self) -> &str {
        &self.base
    }

    /// Such as `/shop`. Empty for `ROOT`.
    pub fn context_path(&self) -> String {
        match self.base.as_str() {
            "ROOT" => String::new(),
            base => format!("/{}", base.replace('#', "/")),
        }
    }
}

/// Unique in the server, and usable as a file name: `shop`, or `shop@example.com`.
impl fmt::Display for AppName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "{}@{host}", self.base),
            None if self.base.contains('@') => write!(f, "{}@", self.base),
            None => f.write_str(&self.base),
        }
    }
}

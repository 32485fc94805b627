//! The servlet patterns that say which paths a filter is for.

use crate::api::CleanPath;
use crate::config::{FromValue, ParseError};

/// The welcome files that every guard allows for, whatever the app's own are.
const COMPRESSED: [&str; 3] = [".gz", ".br", ".zst"];
const WELCOME: [&str; 2] = ["index.html", "index.htm"];

#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// `/cart`, or `""`, which is kept as `/`.
    Exact(String),
    /// `/api/*`, kept as `/api`.
    Prefix(String),
    /// `*.do`, kept as `.do`.
    Extension(String),
}

impl Pattern {
    /// Whether it matches exactly this path.
    pub fn matches(&self, path: &str) -> bool {
        self.matches_by(path.as_bytes(), <[u8]>::eq)
    }

    /// Whether it matches this path, or another that may give the same content: one that differs
    /// in letter case or a final slash, a directory's welcome file, or a compressed copy's source.
    /// An exact pattern other than the root also matches what is below it.
    pub fn matches_any_spelling(&self, path: &str, welcome: &[String]) -> bool {
        if let Self::Exact(exact) = self
            && exact != "/"
            && is_within(path.as_bytes(), exact.trim_end_matches('/'), <[u8]>::eq_ignore_ascii_case)
        {
            return true;
        }
        let matches = |path: &str| self.matches_by(path.as_bytes(), <[u8]>::eq_ignore_ascii_case);
        let welcome_names = || WELCOME.into_iter().chain(welcome.iter().map(String::as_str));
        if let Self::Exact(directory) = self
            && directory.ends_with('/')
        {
            let is_below = |rest: &str| strip_suffix(path, rest).is_some_and(matches);
            return matches(path)
                || path.eq_ignore_ascii_case(directory.trim_end_matches('/'))
                || welcome_names().any(is_below);
        }
        match path.strip_suffix('/') {
            Some(bare) => {
                matches(bare) || welcome_names().any(|name| matches(&format!("{path}{name}")))
            }
            None => {
                let mut sources = COMPRESSED.iter().filter_map(|end| strip_suffix(path, end));
                matches(path) || sources.any(matches)
            }
        }
    }

    /// Whether all that it matches is at or below `directory`.
    pub fn starts_with(&self, directory: &str) -> bool {
        let (Self::Exact(path) | Self::Prefix(path)) = self else { return false };
        is_within(path.as_bytes(), directory, <[u8]>::eq_ignore_ascii_case)
    }

    fn matches_by(&self, path: &[u8], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
        match self {
            Self::Exact(exact) => same(path, exact.as_bytes()),
            Self::Prefix(prefix) => is_within(path, prefix, same),
            Self::Extension(end) => {
                same(&path[path.len().saturating_sub(end.len())..], end.as_bytes())
            }
        }
    }
}

fn is_within(path: &[u8], directory: &str, same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    path.split_at_checked(directory.len()).is_some_and(|(start, rest)| {
        same(start, directory.as_bytes()) && matches!(rest, [] | [b'/', ..])
    })
}

/// `path` without `end`, in any letter case.
fn strip_suffix<'a>(path: &'a str, end: &str) -> Option<&'a str> {
    let (rest, found) = path.split_at_checked(path.len().checked_sub(end.len())?)?;
    found.eq_ignore_ascii_case(end).then_some(rest)
}

impl FromValue for Pattern {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        match text {
            "" => return Ok(Self::Exact("/".into())),
            "/" => {
                let fix = r#"write "/*" for every path, or "" for the root alone"#;
                return Err(ParseError::new("could mean two things", fix));
            }
            _ => {}
        }
        let pattern = if let Some(end) = text.strip_prefix("*.") {
            let is_name = !end.is_empty() && !end.contains(['/', '*']);
            is_name.then(|| Self::Extension(format!(".{end}")))
        } else if let Some(directory) = text.strip_suffix('*').filter(|rest| rest.ends_with('/')) {
            literal(directory).map(|path| Self::Prefix(path.as_str().trim_end_matches('/').into()))
        } else {
            literal(text).map(|path| Self::Exact(path.as_str().into()))
        };
        let fix = r#"write "/exact/path", "/directory/*" or "*.extension""#;
        pattern.ok_or_else(|| ParseError::new("is not a path pattern", fix))
    }
}

/// A path from the conf file, made canonical just as a request's is.
pub fn literal(text: &str) -> Option<CleanPath> {
    CleanPath::parse(text).ok().filter(|_| !text.contains(['*', '?', '#', ';']))
}

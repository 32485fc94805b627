//! Servlet URL patterns, shared by mappings and filters.

/// A pattern by the rules of Servlet 6.
pub(super) enum UrlPattern {
    /// `/cart`, or `""` for the path `/`.
    Exact(String),
    /// `/api/*`, kept as `/api`.
    Prefix(String),
    /// `*.do`, kept as `do`.
    Extension(String),
    /// `/`.
    Default,
}

impl UrlPattern {
    /// The error completes a sentence about the pattern.
    pub fn parse(pattern: &str) -> Result<Self, &'static str> {
        if let Some(extension) = pattern.strip_prefix("*.") {
            if extension.is_empty() || extension.contains(['/', '.', '*']) {
                return Err("can never match: an extension is what follows the last dot");
            }
            return Ok(Self::Extension(extension.to_owned()));
        }
        match pattern {
            "" => return Ok(Self::Exact("/".to_owned())),
            "/" => return Ok(Self::Default),
            _ => check_path(pattern)?,
        }
        if pattern.contains("/*.") {
            Err("mixes a prefix with an extension")
        } else if pattern.contains("/{") {
            Err("has a {parameter}, which only routes such as `get` and `post` take")
        } else if let Some(prefix) = pattern.strip_suffix("/*") {
            Ok(Self::Prefix(prefix.to_owned()))
        } else {
            Ok(Self::Exact(pattern.to_owned()))
        }
    }

    /// Whether a filter with this pattern applies to `path`.
    pub fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(exact) => path == exact,
            Self::Prefix(prefix) => path
                .strip_prefix(prefix.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            Self::Extension(wanted) => extension(path) == Some(wanted),
            Self::Default => path == "/",
        }
    }
}

/// Refuses a pattern that no canonical path could match.
pub(super) fn check_path(pattern: &str) -> Result<(), &'static str> {
    if !pattern.starts_with('/') {
        Err("must start with a slash")
    } else if pattern.contains("//") || pattern.split('/').any(|name| matches!(name, "." | "..")) {
        Err("can never match: paths have no empty, `.` or `..` segment")
    } else {
        Ok(())
    }
}

/// What follows the last dot of the last segment.
pub(super) fn extension(path: &str) -> Option<&str> {
    Some(path.rsplit('/').next()?.rsplit_once('.')?.1)
}

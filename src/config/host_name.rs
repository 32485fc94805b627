//! A host name as the conf gives it.

use std::net::Ipv6Addr;

use super::{FromValue, ParseError};

/// Such as `example.com`, `*.example.com` or `[::1]`: in lower case, with no port and no final dot.
#[derive(Clone, Debug, PartialEq)]
pub struct HostName(pub String);

impl HostName {
    /// What to tell someone whose text is not one.
    pub const FIX: &str =
        r#"write "example.com" or "*.example.com": no scheme or port, and in punycode"#;

    /// Whether it is `host`, or a wildcard that covers it.
    pub fn matches(&self, host: &str) -> bool {
        Self::keys_matching(host).any(|key| key == Self::key(&self.0))
    }

    /// What to file a name under in a map: a wildcard loses its star.
    pub fn key(name: &str) -> &str {
        name.trim_start_matches('*')
    }

    /// The [`key`](Self::key)s of the names that cover `host`, the most specific first: `host`
    /// itself, the wildcard that stands for one label, that for two, and so on.
    pub fn keys_matching(host: &str) -> impl Iterator<Item = &str> {
        std::iter::once(host).chain(host.match_indices('.').map(|(dot, _)| &host[dot..]))
    }
}

impl FromValue for HostName {
    fn from_text(text: &str) -> Result<Self, ParseError> {
        let text = text.trim().trim_end_matches('.');
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let is_address = bracketed.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
        if is_address || text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label) {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(ParseError::new("is not a host name", Self::FIX))
    }
}

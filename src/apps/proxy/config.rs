//! The keys of an app that is proxied.

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use http::uri::{Authority, PathAndQuery};

use crate::config::{FromValue, ParseError, Result, Table};
use crate::connector::Address;

/// The keys of an app that has `upstream`.
#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamConfig {
    /// Never empty.
    pub(super) urls: Vec<UpstreamUrl>,
    pub(super) proxy: ProxyConfig,
}

impl UpstreamConfig {
    /// Reads an app's table. `None` if it has no `upstream`.
    pub fn read(table: &mut Table) -> Result<Option<Self>> {
        let mut urls: Vec<UpstreamUrl> = table.list("upstream")?;
        if !table.has("upstream") {
            return Ok(None);
        }
        if urls.is_empty() {
            let fix = r#"write upstream = "http://127.0.0.1:9000""#;
            return Err(table.error("upstream", "is empty", fix));
        }
        for url in &mut urls {
            if let Address::Unix(path) = &mut url.address {
                *path = table.folder_of("upstream").join(&path);
            }
        }
        Ok(Some(Self { urls, proxy: ProxyConfig::read(table)? }))
    }
}

/// The keys that go with both `upstream` and `command`.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyConfig {
    pub(super) limits: ProxyLimits,
    pub(super) preserve_host: bool,
    pub(super) rewrite_replies: bool,
}

impl ProxyConfig {
    /// Reads them from an app's table.
    pub fn read(table: &mut Table) -> Result<Self> {
        Ok(Self {
            limits: ProxyLimits::read(table, Duration::from_secs(60), Duration::from_secs(600))?,
            preserve_host: table.get_or("preserve_host", true)?,
            rewrite_replies: table.get_or("rewrite_replies", true)?,
        })
    }
}

/// The bounds on a proxy's waits and connections.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyLimits {
    /// For one upstream to accept, or for a supervised program to come back.
    pub connect_timeout: Duration,
    /// How long an upstream may neither take the request nor send the reply.
    pub reply_timeout: Duration,
    /// How long an event stream or an upgraded connection may be silent.
    pub stream_timeout: Duration,
    /// How long a request waits on the upstream once its client has closed its side.
    pub closed_client_timeout: Duration,
    /// Whether the upstream is shown that at once.
    pub passes_half_close: bool,
    /// How many requests may be open at once.
    pub max_requests: usize,
    /// Whether the app is held to its share of the descriptors as well.
    pub has_descriptor_share: bool,
    /// How many idle connections one I/O thread keeps to one upstream.
    pub idle_connections: usize,
    /// How long they are kept.
    pub idle_timeout: Duration,
}

impl ProxyLimits {
    /// Reads an app's table. The defaults of two timeouts depend on the kind of app.
    pub fn read(table: &mut Table, reply: Duration, stream: Duration) -> Result<Self> {
        Ok(Self {
            connect_timeout: table.timeout("connect_timeout", Duration::from_secs(5))?,
            reply_timeout: table.timeout("reply_timeout", reply)?,
            stream_timeout: table.timeout("stream_timeout", stream)?,
            closed_client_timeout: table
                .timeout("closed_client_timeout", Duration::from_secs(1))?,
            passes_half_close: false,
            has_descriptor_share: true,
            max_requests: table.get("max_upstream_requests")?.map_or(16_384, NonZeroUsize::get),
            idle_connections: table.get_or("idle_connections", 1024)?,
            idle_timeout: table.timeout("idle_connection_timeout", Duration::from_secs(15))?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct UpstreamUrl {
    pub address: Address<String>,
    pub prefix: Option<Prefix>,
}

impl FromValue for UpstreamUrl {
    /// A wrong one may have a password or a query.
    const IS_SECRET: bool = true;

    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let error = |problem| {
            ParseError::new(problem, r#"write "http://127.0.0.1:9000" or "unix:/run/app.sock""#)
        };
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let (address, path) = match (&*scheme.to_lowercase(), rest.strip_prefix("//")) {
            ("unix", after_slashes) => {
                let rest = after_slashes.unwrap_or(rest);
                let (socket, path) = rest.split_once(':').unwrap_or((rest, ""));
                if socket.is_empty() {
                    return Err(error("names no socket"));
                }
                (Address::Unix(socket.into()), path)
            }
            ("http", Some(rest)) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let address = with_port(authority);
                (Address::Tcp(address.ok_or_else(|| error("has a bad host or port"))?), path)
            }
            ("https", _) => return Err(error("asks for TLS, which upstreams cannot use")),
            _ => return Err(error("is not an http:// or unix: address")),
        };
        let prefix = (!path.is_empty()).then(|| Prefix::from_text(path)).transpose()?;
        Ok(Self { address, prefix })
    }
}

/// `host:port`, if `text` is a host, perhaps a port, and nothing else.
fn with_port(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok()?;
    let host = authority.host();
    let port = match text.strip_prefix(host).filter(|_| !host.is_empty())? {
        "" => 80,
        rest => rest.strip_prefix(':')?.parse::<NonZeroU16>().ok()?.get(),
    };
    Some(format!("{host}:{port}"))
}

/// What replaces the app's context path: encoded, and with no slash at its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix(pub(super) String);

impl FromValue for Prefix {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let is_path = text.starts_with('/')
            && text.is_ascii()
            && text.parse::<PathAndQuery>().is_ok_and(|parsed| parsed.path() == text);
        if !is_path {
            let fix = "start the path with /, percent-encode it, and leave out any ? or # part";
            return Err(ParseError::new("does not have a plain path", fix));
        }
        Ok(Self(text.trim_end_matches('/').into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Document;

    fn read(keys: &str) -> Result<Option<UpstreamConfig>> {
        Document::parse("app.toml", keys, std::env::temp_dir())?.read(UpstreamConfig::read)
    }

    #[test]
    fn each_config_error_is_named() {
        for (value, problem) in [
            ("'127.0.0.1:9000'", "is not an http:// or unix: address"),
            ("'https://example.org'", "asks for TLS"),
            ("'http://example.org:99999'", "bad host or port"),
            ("'http://user@example.org'", "bad host or port"),
            ("'http://:80'", "bad host or port"),
            ("'http://example.org/a?b'", "plain path"),
            ("'http://example.org/a b'", "plain path"),
            ("'unix:'", "names no socket"),
            ("[]", "is empty"),
        ] {
            let message = read(&format!("upstream = {value}")).unwrap_err().to_string();
            assert!(message.contains(problem), "{value}: {message}");
        }
    }

    #[test]
    fn spellings_of_one_upstream_are_equal() {
        assert_eq!(read("").unwrap(), None);
        let url = |url: &str| read(&format!("upstream = '{url}'")).unwrap();
        assert_eq!(url("HTTP://[::1]/v2/"), url("http://[::1]:80/v2"));
        assert_eq!(url("unix:///run/a.sock"), url("unix:/run/a.sock"));
        assert_ne!(url("http://example.org"), url("http://example.org/"));
    }
}

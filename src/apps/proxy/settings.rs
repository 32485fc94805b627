//! The keys of an upstream app.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::uri::{Authority, PathAndQuery};

use super::Address;
use crate::apps::process::SupervisorConfig;
use crate::config::{ByteSize, FromValue, ParseError, Result, Table};

/// The settings of an app that has `upstream` or `command`.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "it is public only for tests")]
pub struct ProxyConfig {
    pub source: Source,
    pub limits: ProxyLimits,
    pub preserve_host: bool,
    pub rewrite_replies: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// Never empty.
    Servers(Vec<Url>),
    Program(Program),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub address: Address,
    pub prefix: Option<Prefix>,
}

/// What replaces the app's own path: encoded, and with no slash at its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub name: String,
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
    pub directory: PathBuf,
    pub prefix: Option<Prefix>,
    pub supervision: SupervisorConfig,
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
    /// How many requests may be open at once.
    pub max_requests: usize,
    /// How many idle connections one I/O thread keeps to one upstream.
    pub idle_connections: usize,
    /// How long they are kept.
    pub idle_timeout: Duration,
}

impl Default for ProxyLimits {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(5),
            reply_timeout: Duration::from_secs(60),
            stream_timeout: Duration::from_secs(600),
            max_requests: 16_384,
            idle_connections: 1024,
            idle_timeout: Duration::from_secs(15),
        }
    }
}

impl ProxyLimits {
    /// Reads the limits from an app's table.
    pub fn read(table: &mut Table) -> Result<Self> {
        Self::read_over(table, Self::default())
    }

    /// As [`read`](Self::read), with `usual` for the keys that are left out.
    pub fn read_over(table: &mut Table, usual: Self) -> Result<Self> {
        Ok(Self {
            connect_timeout: table.timeout("connect_timeout", usual.connect_timeout)?,
            reply_timeout: table.timeout("reply_timeout", usual.reply_timeout)?,
            stream_timeout: table.timeout("stream_timeout", usual.stream_timeout)?,
            max_requests: table
                .get("max_upstream_requests")?
                .map_or(usual.max_requests, NonZeroUsize::get),
            idle_connections: table.get_or("idle_connections", usual.idle_connections)?,
            idle_timeout: table.timeout("idle_connection_timeout", usual.idle_timeout)?,
        })
    }
}

impl SupervisorConfig {
    /// Reads a child process's bounds from an app's table.
    pub fn read(table: &mut Table) -> Result<Self> {
        let usual = Self::default();
        let memory_limit = table.get("memory_limit")?.map(|ByteSize(bytes)| bytes);
        if memory_limit.is_some_and(|bytes| bytes < 1 << 20) {
            let fix = r#"give it a unit, as in "512MiB""#;
            return Err(table.error("memory_limit", "is too small for any program", fix));
        }
        Ok(Self {
            start_timeout: table.timeout("start_timeout", usual.start_timeout)?,
            stop_timeout: table.timeout("stop_timeout", usual.stop_timeout)?,
            memory_limit,
        })
    }
}

impl ProxyConfig {
    /// Reads an app's table. `None` if it has neither `upstream` nor `command`.
    pub fn read(table: &mut Table) -> Result<Option<Self>> {
        let urls: Vec<Url> = table.list("upstream")?;
        let words: Vec<String> = table.list("command")?;
        let source = match (table.has("upstream"), table.has("command")) {
            (false, false) => return Ok(None),
            (true, true) => {
                let fix =
                    "keep `command` to have the program started, or `upstream` if it is running";
                return Err(table.error("command", "cannot be used with `upstream`", fix));
            }
            (true, false) if urls.is_empty() => {
                let fix = r#"write upstream = "http://127.0.0.1:9000""#;
                return Err(table.error("upstream", "is empty", fix));
            }
            (true, false) => {
                let folder = table.folder_of("upstream");
                Source::Servers(urls.into_iter().map(|url| url.within(folder)).collect())
            }
            (false, true) => Source::Program(Program::read(table, &words)?),
        };
        Self::read_for(source, table).map(Some)
    }

    /// Checks the keys that go with `upstream` or `command`, in a table that has neither.
    pub fn check_options(table: &mut Table) -> Result<()> {
        let any_program = Program::read(table, &[String::new()])?;
        Self::read_for(Source::Program(any_program), table).map(drop)
    }

    fn read_for(source: Source, table: &mut Table) -> Result<Self> {
        Ok(Self {
            source,
            limits: ProxyLimits::read(table)?,
            preserve_host: table.get_or("preserve_host", true)?,
            rewrite_replies: table.get_or("rewrite_replies", true)?,
        })
    }
}

impl Program {
    fn read(table: &mut Table, words: &[String]) -> Result<Self> {
        let directory =
            table.path("directory")?.unwrap_or_else(|| table.folder_of("command").into());
        let fix = r#"list its words, as in ["gunicorn", "--bind", "127.0.0.1:{port}", "app:app"]"#;
        let Some((name, arguments)) = words.split_first() else {
            return Err(table.error("command", "is empty", fix));
        };
        if arguments.is_empty() && name.contains(' ') && !directory.join(name).is_file() {
            return Err(table.error("command", "is one word, and no shell will split it", fix));
        }
        Ok(Self {
            name: name.clone(),
            arguments: arguments.into(),
            env: table.pairs("env")?,
            directory,
            prefix: table.get("upstream_path")?,
            supervision: SupervisorConfig::read(table)?,
        })
    }
}

impl Url {
    fn within(mut self, folder: &Path) -> Self {
        if let Address::Unix(path) = &mut self.address {
            *path = folder.join(&path);
        }
        self
    }
}

impl FromValue for Url {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let complain = |problem| {
            ParseError::new(problem, r#"write "http://127.0.0.1:9000" or "unix:/run/app.sock""#)
        };
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let (address, path) = match (&*scheme.to_lowercase(), rest.strip_prefix("//")) {
            ("unix", after_slashes) => {
                let rest = after_slashes.unwrap_or(rest);
                let (socket, path) = rest.split_once(':').unwrap_or((rest, ""));
                if socket.is_empty() {
                    return Err(complain("names no socket"));
                }
                (Address::Unix(socket.into()), path)
            }
            ("http", Some(rest)) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let address = with_port(authority);
                (Address::Tcp(address.ok_or_else(|| complain("has a bad host or port"))?), path)
            }
            ("https", _) => return Err(complain("asks for TLS, which upstreams cannot use")),
            _ => return Err(complain("is not an http:// or unix: address")),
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
        rest => rest.strip_prefix(':')?.parse::<std::num::NonZeroU16>().ok()?.get(),
    };
    Some(format!("{host}:{port}"))
}

impl FromValue for Prefix {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let is_path = text.starts_with('/')
            && text.is_ascii()
            && text.parse::<PathAndQuery>().is_ok_and(|parsed| parsed.path() == text);
        let fix = "start the path with /, percent-encode it, and leave out any ? or # part";
        let prefix = is_path.then(|| Self(text.trim_end_matches('/').into()));
        prefix.ok_or_else(|| ParseError::new("does not have a plain path", fix))
    }
}

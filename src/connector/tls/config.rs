//! A connector's `tls` table. Reading it opens no file.

use std::path::PathBuf;

use rustls::pki_types::DnsName;

use crate::config::{FromValue, ParseError, Result, Span, Table};

/// A connector's `tls` table.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsConfig {
    /// For clients that ask for no name, or for one that `sni` does not list.
    pub(super) default: KeyPair,
    pub(super) sni: Vec<(Vec<ServerName>, KeyPair)>,
    pub(super) client_auth: Option<ClientAuth>,
}

/// A certificate chain and its key, which may be one file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyPair {
    pub cert: File,
    pub key: File,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ClientAuth {
    pub authorities: File,
    pub required: bool,
}

/// A file, and the line that names it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct File {
    pub path: PathBuf,
    pub origin: Span,
}

/// A lowercase host name, whose first label may be `*`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ServerName(pub String);

impl TlsConfig {
    /// Reads the `tls` table.
    pub fn read(table: &mut Table) -> Result<Self> {
        let default = KeyPair::read(table)?;
        let mut taken = Vec::new();
        let sni = table.sections("sni", |table| {
            let hosts: Vec<ServerName> = table.list("hosts")?;
            if hosts.is_empty() {
                return Err(table.error("hosts", "is missing", r#"add hosts = ["example.com"]"#));
            }
            if let Some(ServerName(host)) = hosts.iter().find(|host| taken.contains(*host)) {
                let problem = format!("gives {host} a second certificate");
                return Err(table.error("hosts", problem, "list each name once"));
            }
            taken.extend(hosts.iter().cloned());
            Ok((hosts, KeyPair::read(table)?))
        })?;
        let required = table.choice("client_auth", &[("required", true), ("optional", false)])?;
        let client_auth = File::read(table, "client_ca")?
            .map(|authorities| ClientAuth { authorities, required: required.unwrap_or(true) });
        if required.is_some() && client_auth.is_none() {
            let fix = r#"add client_ca = "ca.pem", the authority that signs client certificates"#;
            return Err(table.error("client_auth", "needs `client_ca`", fix));
        }
        Ok(Self { default, sni, client_auth })
    }
}

impl KeyPair {
    fn read(table: &mut Table) -> Result<Self> {
        let cert = File::read(table, "cert")?
            .ok_or_else(|| table.error("cert", "is missing", r#"add cert = "fullchain.pem""#))?;
        let key = File::read(table, "key")?.unwrap_or_else(|| cert.clone());
        Ok(Self { cert, key })
    }
}

impl File {
    fn read(table: &mut Table, key: &str) -> Result<Option<Self>> {
        Ok(table.path(key)?.map(|path| Self { path, origin: table.span(key) }))
    }
}

impl FromValue for ServerName {
    fn from_text(text: &str) -> std::result::Result<Self, ParseError> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        if DnsName::try_from(name.strip_prefix("*.").unwrap_or(&name)).is_err() {
            let fix = r#"write "example.com" or "*.example.com", in ASCII and with no port"#;
            return Err(ParseError::new("is not a host name", fix));
        }
        Ok(Self(name))
    }
}

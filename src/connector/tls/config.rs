//! A connector's `tls` table. Reading it opens no file.

use std::path::PathBuf;

use rustls::pki_types::DnsName;

use crate::config::{HostName, Result, Span, Table};

/// A connector's `tls` table.
#[derive(Clone)]
pub struct TlsConfig {
    /// For clients that ask for no name, or for one that `sni` does not list.
    pub(super) default: KeyPair,
    pub(super) sni: Vec<(Vec<HostName>, KeyPair)>,
    pub(super) client_auth: Option<ClientAuth>,
}

/// A certificate chain and its key, which may be one file.
#[derive(Clone)]
pub(super) struct KeyPair {
    pub cert: PemFile,
    pub key: PemFile,
}

#[derive(Clone)]
pub(super) struct ClientAuth {
    pub authorities: PemFile,
    pub required: bool,
}

/// A file, and the line that names it.
#[derive(Clone)]
pub(super) struct PemFile {
    pub path: PathBuf,
    pub span: Span,
}

impl TlsConfig {
    /// Reads the `tls` table.
    pub fn read(table: &mut Table) -> Result<Self> {
        let default = KeyPair::read(table)?;
        let mut taken = Vec::new();
        let sni = table.sections("sni", |table| {
            let hosts: Vec<HostName> = table.list("hosts")?;
            if hosts.is_empty() {
                return Err(table.error("hosts", "is missing", r#"add hosts = ["example.com"]"#));
            }
            for HostName(host) in &hosts {
                if DnsName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_err() {
                    return Err(table.error("hosts", "is not a host name", HostName::FIX));
                }
                if taken.iter().any(|HostName(other)| other == host) {
                    let problem = format!("gives {host} a second certificate");
                    return Err(table.error("hosts", problem, "list each name once"));
                }
            }
            taken.extend(hosts.iter().cloned());
            Ok((hosts, KeyPair::read(table)?))
        })?;
        let required = table.choice("client_auth", &[("required", true), ("optional", false)])?;
        let client_auth = PemFile::read(table, "client_ca")?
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
        let cert = PemFile::read(table, "cert")?
            .ok_or_else(|| table.error("cert", "is missing", r#"add cert = "fullchain.pem""#))?;
        let key = PemFile::read(table, "key")?.unwrap_or_else(|| cert.clone());
        Ok(Self { cert, key })
    }
}

impl PemFile {
    fn read(table: &mut Table, key: &str) -> Result<Option<Self>> {
        Ok(table.path(key)?.map(|path| Self { path, span: table.span(key) }))
    }
}

//! Loads PEM files, and names the cause when one is not what it should be.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};

use super::config::{ClientAuth, KeyPair, PemFile};
use crate::config::{ConfigError, Result};

const COPY_AGAIN: &str = "copy the whole file again, with its BEGIN and END lines";

/// Loads a chain and the key that belongs to its first certificate.
pub fn certified_key(pair: &KeyPair, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>> {
    let KeyPair { cert, key } = pair;
    let loaded = CertifiedKey::from_der(certificates(cert)?, private_key(key)?, provider);
    loaded.map(Arc::new).map_err(|error| match error {
        Error::InconsistentKeys(_) => error_in(
            key,
            format!("is not the key of the first certificate in {}", cert.path.display()),
            "use the key that the certificate was made from, and put the server's own \
             certificate first in the chain",
        ),
        Error::InvalidCertificate(_) => error_in(
            cert,
            format!("starts with a certificate that cannot be used ({error})"),
            "use an X.509 version 3 certificate, such as one with a subjectAltName",
        ),
        _ => error_in(
            key,
            format!("holds a key that cannot be used ({error})"),
            "use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519",
        ),
    })
}

/// Loads the authorities that sign client certificates.
pub fn client_verifier(
    config: &ClientAuth,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>> {
    let file = &config.authorities;
    let unusable = |error: &dyn std::error::Error| {
        error_in(file, format!("holds an authority that cannot be used ({error})"), COPY_AGAIN)
    };
    let mut roots = RootCertStore::empty();
    for authority in certificates(file)? {
        roots.add(authority).map_err(|error| unusable(&error))?;
    }
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    if !config.required {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(|error| unusable(&error))
}

fn certificates(file: &PemFile) -> Result<Vec<CertificateDer<'static>>> {
    let text = read(file, "openssl x509 -inform der -in FILE -out cert.pem")?;
    let chain = sections(file, &text)?;
    if !chain.is_empty() {
        return Ok(chain);
    }
    let (problem, fix) = if text.contains("PRIVATE KEY-----") {
        ("holds a private key and no certificate", "if `cert` and `key` are swapped, swap them")
    } else if text.contains("CERTIFICATE REQUEST-----") {
        ("holds a signing request, not a certificate", "use what the authority sent back for it")
    } else {
        ("holds no certificate", "name a PEM file with a BEGIN CERTIFICATE line")
    };
    Err(error_in(file, problem, fix))
}

fn private_key(file: &PemFile) -> Result<PrivateKeyDer<'static>> {
    let text = read(file, "openssl pkey -inform der -in FILE -out key.pem")?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let fix = "remove the passphrase with `openssl pkey -in FILE -out key.pem`, and let only \
                   the server's user read the result";
        return Err(error_in(file, "holds an encrypted key", fix));
    }
    sections(file, &text)?.into_iter().next().ok_or_else(|| {
        let fix = r#"set key = "privkey.pem", a PEM file with a BEGIN PRIVATE KEY line"#;
        error_in(file, "holds no private key", fix)
    })
}

fn sections<T: PemObject>(file: &PemFile, text: &str) -> Result<Vec<T>> {
    let sections: std::result::Result<_, _> = T::pem_slice_iter(text.as_bytes()).collect();
    // The parser's error may quote a line of the file, which may be a line of a key.
    sections.map_err(|_| error_in(file, "is damaged or cut short", COPY_AGAIN))
}

/// The file's text. `from_der` is the command that would convert it, were it DER.
fn read(file: &PemFile, from_der: &str) -> Result<String> {
    let bytes = std::fs::read(&file.path).map_err(|error| {
        let fix = "check the path, and that the server's user may read the file";
        error_in(file, format!("cannot be read: {error}"), fix)
    })?;
    let text = String::from_utf8_lossy(&bytes);
    match bytes[..] {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => Err(error_in(file, "is UTF-16", "save it as UTF-8")),
        [0x30, ..] if !text.contains("-----BEGIN ") => {
            let fix = format!(
                "convert DER with `{from_der}`, or PKCS#12 with \
                 `openssl pkcs12 -in FILE -noenc -out both.pem`"
            );
            Err(error_in(file, "is DER or PKCS#12, not PEM", fix))
        }
        // Joining files with `cat` can leave a BOM in the middle, or two markers on one line.
        _ => Ok(text.replace('\u{feff}', "").replace("-----BEGIN ", "\n-----BEGIN ")),
    }
}

fn error_in(file: &PemFile, problem: impl AsRef<str>, fix: impl Into<String>) -> ConfigError {
    file.span.error(format!("{} {}", file.path.display(), problem.as_ref()), fix)
}

//! A connector's TLS: its settings, and the certificates that it serves.

mod config;
mod identity;
mod pem;
mod watched;

pub use config::TlsConfig;
pub use identity::Identity;

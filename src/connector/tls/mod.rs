//! A connector's TLS: its settings, and the certificates that it serves.

mod identity;
mod pem;
mod settings;
mod watched;

pub use identity::Identity;
pub use settings::TlsConfig;

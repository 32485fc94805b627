//! Reads TOML settings, and says exactly where and how they are wrong.
//!
//! This module knows no keys. Each part of the server reads its own from a [`Table`], and whatever
//! nobody asked for is reported as unknown.

mod document;
mod host_name;
mod mistake;
mod secrets;
mod table;
mod value;

pub use document::Document;
pub use host_name::HostName;
pub use mistake::{Mistake, Origin, did_you_mean};
pub use table::Table;
pub use value::{ByteSize, Complaint, FromValue, Value};

/// The result of reading settings.
pub type Result<T> = std::result::Result<T, Mistake>;

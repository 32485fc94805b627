//! Turns what `tracing` and `log` are told into [`LogEvent`]s and [`SpanData`].
//!
//! The server and each app's library have their own copies of both crates. Each installs a
//! [`Logger`], and they differ only in its [`LogSink`].

#[cfg(feature = "server")]
mod app_name;
mod logger;
mod record;
mod spans;

#[cfg(feature = "server")]
pub use app_name::{current_app, set_current_app};
pub use logger::{LIBRARY_LOGGER, LogSink, Logger, container_logger, warn};
#[cfg(feature = "server")]
pub use record::{FieldList, unix_nanos};
pub use record::{LogEvent, SpanData};

//! The server log, the access log and the request counters.
//!
//! I/O threads call all of this, so no call on a request's path waits for a disk: lines go through
//! a bounded buffer to a writer thread, and counters belong to one thread each.

mod access_log;
mod escape;
mod line;
mod output;
mod pattern;
mod requests;
mod server_log;
mod streams;
#[cfg(test)]
mod tests;
mod throttle;
mod writer;

pub use access_log::AccessLogConfig;
pub use line::ConnectionInfo;
pub use requests::{AppCounters, RequestStats};
pub use requests::{RequestRecord, Telemetry};
pub use server_log::{
    LogConfig, LogEvent, SERVER_LOG, capture_output, install_log, set_log_level, subscribe,
    write_log,
};
pub use streams::print_within;
pub use throttle::Throttle;

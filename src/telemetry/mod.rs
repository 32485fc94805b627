//! The server log, the access log and the counting of requests.
//!
//! I/O threads call all of this, so no call on a request's path waits for a disk: lines go through
//! a bounded buffer to a writer thread, and counters belong to one thread each.

mod access_log;
mod destination;
mod escape;
mod line;
mod meter;
mod output;
mod pattern;
mod recorder;
mod server_log;
mod sink;
#[cfg(test)]
mod tests;
mod throttle;
mod time_format;

pub use access_log::AccessLogConfig;
pub use line::ConnectionInfo;
pub use meter::{AppCounters, LATENCY_BOUNDS, RequestStats};
pub use recorder::{RequestRecord, Telemetry};
pub use server_log::{LogConfig, flush_log, install_log, lost_log_lines, reopen_log};
pub use throttle::Throttle;

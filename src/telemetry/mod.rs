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

pub use access_log::AccessLogSettings;
pub use line::ConnectionFacts;
pub use meter::{AppCounters, Figures, LATENCY_BOUNDS};
pub use recorder::{Record, Recorder};
pub use server_log::{LogSettings, flush_log, install_log, lost_log_lines, reopen_log};
pub use throttle::Throttle;

//! Carries a child's log to the server's, with each line's own level and target.
//!
//! A line is sent before the call that logged it returns, so a crash loses none. The thread that
//! takes it does nothing else, and never waits for a disk.

use parking_lot::Mutex;
use std::io;

use super::{Call, Folder, Line};
use crate::telemetry;

/// Sends all that this process logs to the server.
pub fn forward_log(folder: &Folder) -> io::Result<()> {
    let connection = Mutex::new(Line::open(folder)?);
    // Sending fails only if the server is gone, and then so is its log.
    telemetry::subscribe(move |event| _ = connection.lock().send(&Call::Log(event), &[]));
    Ok(())
}

/// Sends no line that the server, logging at `level`, would drop.
pub fn set_log_level(level: &str) {
    telemetry::set_log_level(level.parse().unwrap_or(log::LevelFilter::Info));
}

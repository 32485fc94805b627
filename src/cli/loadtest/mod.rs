//! Puts a server under load and measures it. `quaycat compare` and the peers benchmark share this.

mod process;
mod table;
mod wrk;

use std::fs;

pub use self::process::{Process, Tool, find_program};
pub use self::table::{Column, render_table};
pub use self::wrk::{OVERRUN_LIMIT, Totals, WRK, Wrk, WrkOptions};
pub use super::error::{Error, Result};
pub use super::interrupt::{catch_interrupts, check_interrupt};
pub use crate::sys::raise_descriptor_limit;

/// The middle value, if there are any.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[values.len() / 2]))
}

/// The processor, cores, memory and kernel, in a line.
pub fn machine() -> Result<String> {
    let system = rustix::system::uname();
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let memory = rustix::system::sysinfo();
    Ok(format!(
        "{}, {} cores, {:.0} GiB, Linux {}",
        model.map_or(system.machine().to_str()?, |(_, name)| name),
        std::thread::available_parallelism()?,
        memory.totalram as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30),
        system.release().to_str()?,
    ))
}

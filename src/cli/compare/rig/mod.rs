//! What it takes to put a server under load and measure it. The benchmark of peers uses it too.

pub mod columns;
pub mod process;
pub mod tool;
pub mod wrk;

use std::fs;

/// Why a measurement could not be made.
pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// The result of a measurement.
pub type Result<T = ()> = std::result::Result<T, Error>;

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

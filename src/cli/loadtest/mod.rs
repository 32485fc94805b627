//! Puts a server under load, measures it and prints tables, for `compare` and the peers benchmark.

mod process;
mod wrk;

use std::fs;

pub use self::process::{Process, program_version};
pub use self::wrk::{OVERRUN_LIMIT, Totals, Wrk, WrkOptions};
pub use super::error::{Error, Result, catch_interrupts, check_interrupt};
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

/// A heading and its cells.
pub struct Column {
    heading: &'static str,
    cells: Vec<String>,
    align_right: bool,
}

impl Column {
    /// Words, aligned left.
    pub fn text(heading: &'static str, cells: impl Iterator<Item = String>) -> Self {
        Self { heading, cells: cells.collect(), align_right: false }
    }

    /// Numbers, aligned right. One that is missing leaves its cell empty.
    pub fn numbers(
        heading: &'static str,
        decimals: usize,
        numbers: impl Iterator<Item = Option<f64>>,
    ) -> Self {
        let cells = numbers
            .map(|number| number.map_or(String::new(), |number| format!("{number:.decimals$}")));
        Self { heading, cells: cells.collect(), align_right: true }
    }

    /// The heading, the rule and the cells, all of one width.
    fn lines(&self) -> Vec<String> {
        let width =
            self.cells.iter().map(|cell| cell.chars().count()).fold(self.heading.len(), usize::max);
        let pad = |cell: &str| {
            if self.align_right { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        };
        let rule = format!("{:->width$}", if self.align_right { ":" } else { "" });
        let cells = self.cells.iter().map(|cell| pad(cell));
        [pad(self.heading), rule].into_iter().chain(cells).collect()
    }
}

/// A blank line and a Markdown table of the columns that hold anything, padded for a terminal.
pub fn render_table(columns: Vec<Column>) -> String {
    let columns: Vec<Vec<String>> = columns
        .iter()
        .filter(|column| column.cells.iter().any(|cell| !cell.is_empty()))
        .map(Column::lines)
        .collect();
    let Some(first) = columns.first() else { return String::new() };
    let mut text = String::from("\n");
    for line in 0..first.len() {
        let cells: Vec<&str> = columns.iter().map(|column| column[line].as_str()).collect();
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text
}

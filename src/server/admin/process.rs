//! What the server's own process uses, from `/proc`.

use std::fs;

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Usage {
    pub pid: u32,
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub threads: u64,
    pub descriptors: usize,
    pub max_descriptors: Option<u64>,
}

impl Usage {
    /// `None` if `/proc` cannot be read, as when no descriptor is left.
    pub fn now() -> Option<Self> {
        let stat = fs::read("/proc/self/stat").ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // proc(5) numbers the fields from 1. The second, the program's name, may hold anything.
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let (user_ticks, system_ticks) = (field(14)?, field(15)?);
        Some(Self {
            pid: std::process::id(),
            cpu_seconds: (user_ticks + system_ticks) as f64 / clock_ticks_per_second() as f64,
            resident_bytes: field(24)? * page_size() as u64,
            threads: field(20)?,
            // The listing has a descriptor of its own.
            descriptors: fs::read_dir("/proc/self/fd").ok()?.skip(1).count(),
            max_descriptors: getrlimit(Resource::Nofile).current,
        })
    }
}

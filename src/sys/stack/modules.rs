//! The program and the libraries that are mapped into this process.

use std::ops::Range;
use std::{fs, io};

pub(super) struct Module {
    /// The addresses of its code.
    pub code: Range<u64>,
    /// The address of its ELF header.
    pub header: u64,
    /// As the kernel gives it, so it may be `[vdso]` or end in ` (deleted)`.
    pub path: String,
}

/// In order of address.
pub(super) struct Modules(pub Vec<Module>);

impl Modules {
    pub fn read() -> io::Result<Self> {
        let maps = fs::read("/proc/self/maps")?;
        let maps = String::from_utf8_lossy(&maps);
        let (mut modules, mut header) = (Vec::new(), (0, ""));
        for (range, is_code, offset, path) in maps.lines().filter_map(parse_line) {
            if offset == 0 && !path.is_empty() {
                header = (range.start, path);
            }
            if is_code && path == header.1 {
                modules.push(Module { code: range, header: header.0, path: path.into() });
            }
        }
        Ok(Self(modules))
    }

    pub fn find(&self, address: u64) -> Option<&Module> {
        let index = self.0.partition_point(|module| module.code.end <= address);
        self.0.get(index).filter(|module| module.code.contains(&address))
    }
}

/// A line is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_line(line: &str) -> Option<(Range<u64>, bool, u64, &str)> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let (is_code, offset) = (fields.next()?.contains('x'), hex(fields.next()?)?);
    Some((hex(start)?..hex(end)?, is_code, offset, fields.nth(2)?.trim_start()))
}

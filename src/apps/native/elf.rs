//! Checks that a file is a whole shared library for this machine.
//!
//! `dlopen` maps a file without looking at its length, so one that is half copied would end the
//! server with SIGBUS.

use std::env::consts::ARCH;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MACHINES: [(u64, &str); 6] = [
    (21, "powerpc64"),
    (22, "s390x"),
    (62, "x86_64"),
    (183, "aarch64"),
    (243, "riscv64"),
    (258, "loongarch64"),
];
const CLASS_AND_BYTE_ORDER: [u8; 2] = [2, if cfg!(target_endian = "little") { 1 } else { 2 }];
const SHARED_OBJECT: u64 = 3;
const STRING_TABLE: u64 = 3;
const SEGMENT_HEADER_SIZE: u64 = 56;
const SECTION_HEADER_SIZE: u64 = 64;

const INCOMPLETE: &str = "it is cut short or damaged; was it still being copied?";

/// Addresses, from wherever the library is loaded.
#[derive(Default)]
pub struct Segments {
    pub(super) read_only: Vec<Range<u64>>,
    /// As far as they are in the file.
    pub(super) writable: Vec<Range<u64>>,
    /// The part of those that the dynamic linker makes read-only when it is done.
    pub(super) relro: Range<u64>,
}

/// The error says what the file is instead.
pub fn check(file: &File) -> Result<Segments, String> {
    let start: [u8; 6] = read(file, 0, 0)?;
    match start {
        [0x7f, b'E', b'L', b'F', ..] => {}
        [b'M', b'Z', ..] => return Err("it was built for Windows, not Linux".into()),
        [0xcf, 0xfa, 0xed, 0xfe, ..] => return Err("it was built for macOS, not Linux".into()),
        _ => return Err("it is not an ELF library".into()),
    }
    let u16_at = |base, offset| read(file, base, offset).map(u16::from_ne_bytes).map(u64::from);
    let u32_at = |base, offset| read(file, base, offset).map(u32::from_ne_bytes).map(u64::from);
    let u64_at = |base, offset| read(file, base, offset).map(u64::from_ne_bytes);

    let machine = u16_at(0, 18)?;
    let machine = MACHINES.iter().find(|(number, _)| *number == machine);
    let machine = machine.filter(|_| start[4..] == CLASS_AND_BYTE_ORDER);
    let machine = machine.map_or("another processor", |(_, name)| name);
    if machine != ARCH {
        return Err(format!("it was built for {machine}, but this machine is {ARCH}"));
    }
    if u16_at(0, 16)? != SHARED_OBJECT {
        return Err("it is not a shared library: set crate-type = [\"cdylib\"]".into());
    }

    let reaches = |start, length: u64| read::<1>(file, start, length.saturating_sub(1));
    let (segments, segment_count) = (u64_at(0, 32)?, u16_at(0, 56)?);
    let mut found = Segments::default();
    for header in (0..segment_count).map(|index| index * SEGMENT_HEADER_SIZE) {
        let length = u64_at(segments, header + 32)?;
        if length > 0 {
            reaches(u64_at(segments, header + 8)?, length)?;
        }
        let (kind, flags) = (u32_at(segments, header)?, u32_at(segments, header + 4)?);
        let start = u64_at(segments, header + 16)?;
        let range = start..start.saturating_add(length);
        match kind as u32 {
            libc::PT_LOAD if flags & u64::from(libc::PF_W) == 0 => found.read_only.push(range),
            libc::PT_LOAD => found.writable.push(range),
            libc::PT_GNU_RELRO => {
                found.relro = start..start.saturating_add(u64_at(segments, header + 40)?);
            }
            _ => {}
        }
    }
    // The table of sections comes last. A copy that set the length first has only zeros there.
    let (sections, section_count, names) = (u64_at(0, 40)?, u16_at(0, 60)?, u16_at(0, 62)?);
    if section_count > 0 {
        reaches(sections, section_count * SECTION_HEADER_SIZE)?;
        if u32_at(sections, names * SECTION_HEADER_SIZE + 4)? != STRING_TABLE {
            return Err(INCOMPLETE.into());
        }
    }
    Ok(found)
}

fn read<const N: usize>(file: &File, base: u64, offset: u64) -> Result<[u8; N], &'static str> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, base.saturating_add(offset)).map_err(|_| INCOMPLETE)?;
    Ok(bytes)
}

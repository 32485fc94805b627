//! Maps libraries into the process, once each and for good.
//!
//! - What is mapped is a private copy, so nothing done to the original can reach running code.
//! - Its path holds a hash of the app's name and the bytes, so `dlopen` never gives back other
//!   code. The same bytes under the same name reuse the mapping; two apps never share statics.
//! - Nothing is unloaded, because pool threads hold destructors that point into it. So each library
//!   may keep a thread-local key for good, and `std` aborts when the 1,024 keys run out.
//!
//! `dlopen` maps a file without looking at its length, so one that is half copied would end the
//! server with SIGBUS.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use bytes::Bytes;
use libloading::os::unix::{
    RTLD_LOCAL, RTLD_NOW, {self as dl},
};
use parking_lot::Mutex;
use rustix::fs::{StatVfsMountFlags, statvfs};
use sha2::{Digest, Sha256};

use crate::api::Environment;
use crate::api::abi::{AppTable, ENTRY_SYMBOL, Preamble};

/// The most libraries that one process loads.
pub const MAX_LIBRARIES: usize = 400;

/// Loading also stops at this many keys in use, for libraries that take several. That leaves one
/// for each library that has not taken its own yet, and a hundred to spare.
const MAX_KEYS_IN_USE: libc::pthread_key_t = 512;

/// Every library that was mapped, by hash, with the reason if it then proved to be no app.
static MAPPED: Mutex<BTreeMap<String, Result<&'static Library, String>>> =
    Mutex::new(BTreeMap::new());

/// A library that is mapped and speaks our version of the ABI.
pub(super) struct Library {
    pub table: AppTable,
    /// Where it is loaded.
    base: usize,
    /// Its read-only segments, from `base`.
    constants: Vec<Range<u64>>,
}

impl Library {
    /// Keeps bytes that the app has only lent. Its literals need no copy, since they never go away.
    pub fn keep(&self, bytes: &[u8]) -> Bytes {
        let start = bytes.as_ptr().addr().wrapping_sub(self.base) as u64;
        let holds =
            |range: &Range<u64>| range.contains(&start) && bytes.len() as u64 <= range.end - start;
        if self.constants.iter().any(holds) {
            // SAFETY: they lie in a read-only segment of a library that is never unloaded.
            Bytes::from_static(unsafe { &*std::ptr::from_ref(bytes) })
        } else {
            Bytes::copy_from_slice(bytes)
        }
    }
}

pub(super) fn open(
    original: &Path,
    environment: &Environment,
) -> Result<&'static Library, Box<dyn Error>> {
    let temp_dir = &environment.temp_dir;
    let mut private = tempfile::Builder::new();
    private.prefix("library-").permissions(PermissionsExt::from_mode(0o700));
    let folder = fs::create_dir_all(temp_dir).and_then(|()| private.tempdir_in(temp_dir));
    let folder =
        folder.map_err(|error| format!("cannot write in {}: {error}", temp_dir.display()))?;
    let unchecked = folder.path().join("unchecked");
    let hash = copy_and_hash(original, &unchecked, &environment.name)?;
    let constants = check(&File::open(&unchecked)?)?;
    let copy = folder.path().join(format!("{hash}.so"));
    fs::rename(unchecked, &copy)?;

    let mut mapped = MAPPED.lock();
    if let Some(known) = mapped.get(&hash) {
        return Ok(known.clone()?);
    }
    if mapped.len() >= MAX_LIBRARIES || !has_spare_keys() {
        let count = mapped.len();
        return Err(format!(
            "this process has loaded {count} libraries, which can never be unloaded, and has no \
             room for more: restart the server, or set isolation = \"process\" for this app"
        )
        .into());
    }
    // SAFETY: this runs the library's constructors; an app in this process is trusted with it.
    let handle = unsafe { dl::Library::open(Some(&copy), RTLD_NOW | RTLD_LOCAL) };
    let handle = ManuallyDrop::new(handle.map_err(|error| explain(&error, &copy))?);
    // The mapping keeps the copy's contents, so `folder` can go.
    Ok(mapped.entry(hash).or_insert(inspect(handle, constants)).clone()?)
}

fn copy_and_hash(original: &Path, copy: &Path, app: &str) -> io::Result<String> {
    let (mut original, mut copy) = (File::open(original)?, File::create_new(copy)?);
    let mut hash = Sha256::new().chain_update(app).chain_update([0]);
    let mut buffer = vec![0; 256 * 1024];
    while let length @ 1.. = original.read(&mut buffer)? {
        hash.update(&buffer[..length]);
        copy.write_all(&buffer[..length])?;
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The C library hands out the lowest free key, so a new key's number counts those below it.
fn has_spare_keys() -> bool {
    let mut key = 0;
    // SAFETY: `key` is valid to write, and is deleted only if it was made.
    unsafe {
        libc::pthread_key_create(&mut key, None) == 0
            && libc::pthread_key_delete(key) == 0
            && key < MAX_KEYS_IN_USE
    }
}

/// The dynamic linker's own words, without the name of the copy.
fn explain(error: &libloading::Error, copy: &Path) -> String {
    let said = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    let said = said.replace(&format!("{}: ", copy.display()), "");
    let folder = copy.ancestors().nth(2).unwrap_or(copy);
    if statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return format!("{said}; {} is on a file system mounted noexec", folder.display());
    }
    said
}

fn inspect(
    handle: ManuallyDrop<dl::Library>,
    constants: Vec<Range<u64>>,
) -> Result<&'static Library, String> {
    // SAFETY: the symbol has this type in every version of the ABI.
    let entry = unsafe { handle.get::<extern "C" fn() -> *const Preamble>(ENTRY_SYMBOL) };
    let entry =
        *entry.map_err(|_| "it exports no app: add quaycat::export_app!(app) to its lib.rs")?;
    let table = entry();
    if table.is_null() {
        return Err("it gave no table of entry points".into());
    }
    // SAFETY: a table of any version starts with a preamble.
    let table = unsafe { Preamble::read(table, "the library", "the server") }?;
    let handle = ManuallyDrop::into_inner(handle).into_raw();
    // A `link_map` starts with the address at which its library was loaded.
    let mut link_map = std::ptr::null::<usize>();
    // SAFETY: the handle is open, and a request that succeeds leaves a pointer to a live map.
    let base = unsafe {
        let found = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast());
        link_map.as_ref().filter(|_| found == 0).copied().ok_or("its address is unknown")?
    };
    Ok(Box::leak(Box::new(Library { table, base, constants })))
}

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

/// Gives the addresses of its read-only segments, from wherever it is loaded. The error says what
/// the file is instead.
pub fn check(file: &File) -> Result<Vec<Range<u64>>, String> {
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
    let mut constants = Vec::new();
    for header in (0..segment_count).map(|index| index * SEGMENT_HEADER_SIZE) {
        let length = u64_at(segments, header + 32)?;
        if length > 0 {
            reaches(u64_at(segments, header + 8)?, length)?;
        }
        let (kind, flags) = (u32_at(segments, header)?, u32_at(segments, header + 4)?);
        if kind == u64::from(libc::PT_LOAD) && flags & u64::from(libc::PF_W) == 0 {
            let start = u64_at(segments, header + 16)?;
            constants.push(start..start.saturating_add(length));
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
    Ok(constants)
}

fn read<const N: usize>(file: &File, base: u64, offset: u64) -> Result<[u8; N], &'static str> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, base.saturating_add(offset)).map_err(|_| INCOMPLETE)?;
    Ok(bytes)
}

//! Turns addresses into function names, files and lines. Nothing is kept between calls.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::Path;

use addr2line::Context;
use addr2line::gimli::{self, Dwarf, EndianSlice, NativeEndian};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::modules::{Module, Modules};
use crate::sys::THIS_PROGRAM;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Frame {
    /// Without its hash. Code that has no symbol has its file's name, in brackets.
    pub function: String,
    pub place: Option<(String, u32)>,
}

/// The frames at each address, innermost first: there are several where calls were inlined. An
/// address in no module is left out. It blocks.
pub fn symbolize(addresses: &BTreeSet<u64>) -> HashMap<u64, Vec<Frame>> {
    // So that only one module's tables are in memory at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let (_turn, mut frames) = (TURN.lock(), HashMap::new());
    for module in Modules::read().map(|modules| modules.0).unwrap_or_default() {
        let within: Vec<u64> = addresses.range(module.code.clone()).copied().collect();
        if !within.is_empty() {
            frames.extend(look_up(&module, &within).unwrap_or_default());
        }
        let name = module.path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
        for address in within {
            let unnamed = || vec![Frame { function: format!("[{name}]"), place: None }];
            frames.entry(address).or_insert_with(unnamed);
        }
    }
    frames
}

/// The calling thread's frames, as `std` shows a backtrace. It blocks.
pub fn describe_own_stack() -> String {
    let mut returns = [std::ptr::null_mut(); 256];
    // SAFETY: it writes no more than that many addresses.
    let count = unsafe { libc::backtrace(returns.as_mut_ptr(), returns.len() as libc::c_int) };
    // One before a return address is within the call.
    let calls = returns[..count as usize].iter().map(|it| (it.addr() as u64).wrapping_sub(1));
    let frames = symbolize(&calls.clone().collect());
    let frames = calls.filter_map(|call| frames.get(&call)).flatten().enumerate();
    let describe = |(index, Frame { function, place }): (usize, &Frame)| match place {
        Some((file, line)) => format!("{index:4}: {function}\n             at {file}:{line}\n"),
        None => format!("{index:4}: {function}\n"),
    };
    frames.map(describe).collect()
}

fn look_up(module: &Module, addresses: &[u64]) -> Option<Vec<(u64, Vec<Frame>)>> {
    let is_program = fs::read_link(THIS_PROGRAM).is_ok_and(|path| path == Path::new(&module.path));
    let file = File::open(if is_program { THIS_PROGRAM } else { &module.path }).ok()?;
    // SAFETY: the process is running this file's code, and so already relies on its not changing.
    let bytes = unsafe { Mmap::map(&file) }.ok()?;
    let elf = ElfFile64::<object::NativeEndian>::parse(&*bytes).ok()?;
    let bias = module.header.wrapping_sub(elf.segments().next()?.address());
    let offsets: Vec<u64> = addresses.iter().map(|address| address.wrapping_sub(bias)).collect();
    let names = symbol_names(&elf, &offsets);
    let dwarf = Dwarf::load(|id| {
        // A compressed section is as good as none.
        let section = elf.section_by_name(id.name()).and_then(|it| it.compressed_data().ok());
        let section = section.filter(|it| it.format == object::CompressionFormat::None);
        Ok::<_, gimli::Error>(EndianSlice::new(section.map_or(&[], |it| it.data), NativeEndian))
    });
    let context = dwarf.and_then(Context::from_dwarf).ok();
    let found =
        addresses.iter().zip(offsets).zip(names).filter_map(|((&address, offset), name)| {
            let mut frames =
                context.as_ref().and_then(|it| debug_frames(it, offset)).unwrap_or_default();
            // With only line tables, the debug information lacks a function's path.
            if let Some(name) = name {
                let function = addr2line::demangle_auto(name.into(), None).into_owned();
                let place = frames.pop().and_then(|outermost| outermost.place);
                frames.push(Frame { function, place });
            }
            (!frames.is_empty()).then_some((address, frames))
        });
    Some(found.collect())
}

/// The function at each of `offsets`, which are in order. One pass needs no table of all symbols.
fn symbol_names<'a>(
    elf: &ElfFile64<'a, object::NativeEndian>,
    offsets: &[u64],
) -> Vec<Option<&'a str>> {
    let mut names: Vec<Option<&str>> = vec![None; offsets.len()];
    for symbol in
        elf.symbols().chain(elf.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Text)
    {
        let index = |offset: u64| offsets.partition_point(|it| *it < offset);
        let within = index(symbol.address())..index(symbol.address().saturating_add(symbol.size()));
        for name in names.get_mut(within).unwrap_or_default() {
            // Of `__recv` and `recv`, the shorter is the one that was called.
            *name = name.iter().copied().chain(symbol.name().ok()).min_by_key(|it| it.len());
        }
    }
    names
}

fn debug_frames(context: &Context<EndianSlice<NativeEndian>>, offset: u64) -> Option<Vec<Frame>> {
    let mut found = context.find_frames(offset).skip_all_loads().ok()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        let place = frame.location.and_then(|it| Some((it.file?.to_owned(), it.line?)));
        frames.push(Frame { function: frame.function?.demangle().ok()?.into_owned(), place });
    }
    Some(frames)
}

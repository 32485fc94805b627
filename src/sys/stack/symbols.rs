//! Turns addresses into function names, files and lines. Nothing is kept between calls.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::path::Path;

use addr2line::Context;
use addr2line::gimli::{self, Dwarf, EndianSlice, NativeEndian};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::modules::{Module, Modules};

/// This very program, even if its file has since been replaced or removed.
const THIS_PROGRAM: &str = "/proc/self/exe";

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

fn look_up(module: &Module, addresses: &[u64]) -> Option<Vec<(u64, Vec<Frame>)>> {
    let is_program = fs::read_link(THIS_PROGRAM).is_ok_and(|path| path == Path::new(&module.path));
    let file = File::open(if is_program { THIS_PROGRAM } else { &module.path }).ok()?;
    // SAFETY: the process is running this file's code, and so already relies on its not changing.
    let bytes = unsafe { Mmap::map(&file) }.ok()?;
    let elf = ElfFile64::<object::NativeEndian>::parse(&*bytes).ok()?;
    let bias = module.header.wrapping_sub(elf.segments().next()?.address());
    let symbols = elf.symbol_map();
    let dwarf = Dwarf::load(|id| {
        // A compressed section is as good as none.
        let section = elf.section_by_name(id.name()).and_then(|it| it.compressed_data().ok());
        let section = section.filter(|it| it.format == object::CompressionFormat::None);
        Ok::<_, gimli::Error>(EndianSlice::new(section.map_or(&[], |it| it.data), NativeEndian))
    });
    let context = dwarf.and_then(Context::from_dwarf).ok();
    let found = addresses.iter().filter_map(|&address| {
        let offset = address.wrapping_sub(bias);
        let mut frames =
            context.as_ref().and_then(|it| debug_frames(it, offset)).unwrap_or_default();
        // With only line tables, the debug information lacks a function's path.
        if let Some(symbol) = symbols.containing(offset) {
            let function = addr2line::demangle_auto(symbol.name().into(), None).into_owned();
            let place = frames.pop().and_then(|outermost| outermost.place);
            frames.push(Frame { function, place });
        }
        (!frames.is_empty()).then_some((address, frames))
    });
    Some(found.collect())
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

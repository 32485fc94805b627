//! Walks a stack by the `.eh_frame` tables, so that code needs no frame pointers.
//!
//! The tables are copied from memory, which works for the vDSO and for a file that was replaced.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use addr2line::gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use memmap2::MmapMut;
use object::elf::{FileHeader64, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::modules::Modules;

const MAX_FRAMES: usize = 256;
const MAX_TABLE_BYTES: u64 = 64 << 20;
/// How far a frame is searched for its return address.
const MAX_SEARCH_BYTES: u64 = 32 << 10;
/// An address in no module has the list read again, if that is this old.
const MODULES_LIFETIME: Duration = Duration::from_secs(1);

/// An address within the current instruction of each frame, innermost first.
pub type Stack = Arc<[u64]>;

#[derive(Clone, Copy, Default)]
pub(super) struct Registers {
    pub pc: u64,
    pub sp: u64,
    /// The kernel does not give it for a thread that waits.
    pub bp: Option<u64>,
}

/// How to get from a frame to its caller's. The return address lies just below the frame's end.
#[derive(Clone, Copy)]
struct Rule {
    end: FrameEnd,
    /// Where the caller's `rbp` is saved, from the frame's end.
    saved_bp: Option<i64>,
}

#[derive(Clone, Copy)]
enum FrameEnd {
    FromSp(i64),
    FromBp {
        offset: i64,
        least_size: u64,
    },
    /// The thread began here.
    None,
}

/// Copies of a module's two sections.
struct Tables {
    bases: BaseAddresses,
    index: MmapMut,
    frames: MmapMut,
}

pub(super) struct Unwinder {
    memory: Arc<File>,
    modules: (Modules, Instant),
    /// By the address of a module's header.
    tables: HashMap<u64, Option<Tables>>,
    rules: HashMap<u64, Option<Rule>>,
}

impl Unwinder {
    pub fn new(memory: Arc<File>) -> io::Result<Self> {
        let modules = (Modules::read()?, Instant::now());
        Ok(Self { memory, modules, tables: HashMap::new(), rules: HashMap::new() })
    }

    /// `word` reads the stack. The walk ends wherever that fails, or a frame has no rule.
    pub fn unwind(&mut self, start: Registers, mut word: impl FnMut(u64) -> Option<u64>) -> Stack {
        let (mut frame, mut stack) = (start, vec![start.pc]);
        while stack.len() < MAX_FRAMES
            && let Some(caller) = self.caller(frame, &mut word)
        {
            stack.push(caller.pc);
            frame = caller;
        }
        stack.into()
    }

    fn caller(
        &mut self,
        Registers { pc, sp, bp }: Registers,
        word: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        let rule = self.rule(pc)?;
        // One before the return address is within the call, even if that ends its function.
        let mut call = |end: u64| word(end.checked_sub(8)?)?.checked_sub(1);
        let end = match (rule.end, bp) {
            (FrameEnd::None, _) => return None,
            (FrameEnd::FromSp(offset), _) => sp.checked_add_signed(offset)?,
            (FrameEnd::FromBp { offset, .. }, Some(bp)) => bp.checked_add_signed(offset)?,
            // The frame ends at the first return address past what its prologue set aside.
            (FrameEnd::FromBp { least_size, .. }, None) => {
                let least = sp.checked_add(least_size)?.checked_next_multiple_of(16)?;
                let mut ends = (least..least.checked_add(MAX_SEARCH_BYTES)?).step_by(16);
                ends.find(|end| call(*end).is_some_and(|pc| self.rule(pc).is_some()))?
            }
        };
        let pc = call(end).filter(|_| end > sp)?;
        // In an epilogue the saved value is below the stack pointer, and back in the register.
        let saved = rule.saved_bp.and_then(|offset| word(end.checked_add_signed(offset)?));
        Some(Registers { pc, sp: end, bp: saved.or(bp) })
    }

    fn rule(&mut self, pc: u64) -> Option<Rule> {
        if let Some(rule) = self.rules.get(&pc) {
            return *rule;
        }
        if self.modules.0.find(pc).is_none() && self.modules.1.elapsed() > MODULES_LIFETIME {
            self.modules = (Modules::read().ok()?, Instant::now());
        }
        let (header, memory) = (self.modules.0.find(pc)?.header, &self.memory);
        let tables = self.tables.entry(header).or_insert_with(|| Tables::read(memory, header));
        let rule = tables.as_ref()?.rule(pc, memory);
        self.rules.insert(pc, rule);
        rule
    }
}

impl Tables {
    fn read(memory: &File, header: u64) -> Option<Self> {
        let (start, endian) = (read(memory, header, 4096)?, object::NativeEndian);
        let segments = FileHeader64::parse(&*start).ok()?.program_headers(endian, &*start).ok()?;
        let of_type = |wanted| segments.iter().filter(move |it| it.p_type(endian) == wanted);
        let bias = header.wrapping_sub(of_type(PT_LOAD).next()?.p_vaddr(endian));
        let ranges = |wanted| {
            of_type(wanted).map(|segment| {
                let start = bias.wrapping_add(segment.p_vaddr(endian));
                start..start.saturating_add(segment.p_filesz(endian))
            })
        };
        let at = ranges(PT_GNU_EH_FRAME).next()?;
        let index = read(memory, at.start, at.end - at.start)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(at.start);
        let parsed = EhFrameHdr::new(&index, NativeEndian).parse(&bases, 8).ok()?;
        let frames_start = parsed.eh_frame_ptr().direct().ok()?;
        // Only the file says how long the section is.
        let end = ranges(PT_LOAD).find(|range| range.contains(&frames_start))?.end;
        let frames = read(memory, frames_start, end - frames_start)?;
        Some(Self { bases: bases.set_eh_frame(frames_start), index, frames })
    }

    fn rule(&self, pc: u64, memory: &File) -> Option<Rule> {
        let (frames, bases) = (EhFrame::new(&self.frames, NativeEndian), &self.bases);
        let index = EhFrameHdr::new(&self.index, NativeEndian).parse(bases, 8).ok()?;
        let entry = index.table()?.fde_for_address(&frames, bases, pc, EhFrame::cie_from_offset);
        let mut context = UnwindContext::new();
        let mut rows = entry.ok()?.rows(&frames, bases, &mut context).ok()?;
        let mut bp_set_at = None;
        loop {
            let row = rows.next_row().ok()??;
            let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
            if register == X86_64::RBP {
                bp_set_at.get_or_insert(row.start_address());
            }
            if !row.contains(pc) {
                continue;
            }
            let place = |rule: &RegisterRule<usize>| match rule {
                RegisterRule::Offset(offset) => Some(*offset),
                _ => None,
            };
            let place_of = |register| place(&row.register(register)?);
            let end = match register {
                _ if place_of(X86_64::RA).is_none() => FrameEnd::None,
                X86_64::RSP => FrameEnd::FromSp(offset),
                X86_64::RBP => {
                    let pushed = row.registers().filter_map(|(_, rule)| place(rule)).min()?;
                    let prologue = read(memory, bp_set_at?, (pc - bp_set_at?).min(48))?;
                    let least_size = pushed.unsigned_abs().saturating_add(locals_size(&prologue));
                    FrameEnd::FromBp { offset, least_size }
                }
                _ => return None,
            };
            return Some(Rule { end, saved_bp: place_of(X86_64::RBP) });
        }
    }
}

/// The operand of the first `sub rsp, N`. Locals may hold the return addresses of earlier calls.
fn locals_size(prologue: &[u8]) -> u64 {
    let size = (0..prologue.len()).find_map(|start| match prologue[start..] {
        [0x48, 0x83, 0xec, size @ ..0x80, ..] => Some(size.into()),
        [0x48, 0x81, 0xec, a, b, c, 0, ..] => Some(u32::from_le_bytes([a, b, c, 0]).into()),
        _ => None,
    });
    size.unwrap_or(0)
}

/// Not from malloc, which keeps more of what is freed once it has seen a large block.
fn read(memory: &File, address: u64, length: u64) -> Option<MmapMut> {
    let mut bytes = MmapMut::map_anon(length.min(MAX_TABLE_BYTES) as usize).ok()?;
    memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
}

//! Makes room for one more program header behind the others, by moving what lies there.
//!
//! Linkers put notes, the name of the loader and hash tables there, which only the headers and the dynamic section
//! refer to. The table itself could move instead, but GNU `strip` corrupts a file in which it has.

use std::ops::Range;

use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM};
use goblin::elf::program_header::{PT_GNU_PROPERTY, PT_INTERP, PT_LOAD, PT_NOTE};
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_DYNSYM, SHT_GNU_HASH, SHT_GNU_VERDEF, SHT_GNU_VERNEED};
use goblin::elf::section_header::{SHT_GNU_VERSYM, SHT_HASH, SHT_NOBITS, SHT_NOTE, SHT_STRTAB, SHT_SYMTAB};

use super::{Linked, SEGMENT_HEADER_SIZE};
use crate::bytes::{Bytes, set_u64};
use crate::{Result, elf::symbol};

const MOVABLE_SEGMENTS: [u32; 3] = [PT_INTERP, PT_NOTE, PT_GNU_PROPERTY];
const MOVABLE_SECTIONS: [u32; 8] =
    [SHT_NOTE, SHT_HASH, SHT_GNU_HASH, SHT_DYNSYM, SHT_STRTAB, SHT_GNU_VERSYM, SHT_GNU_VERNEED, SHT_GNU_VERDEF];
/// The entries of the dynamic section that have the addresses of those.
const TAGS: [u64; 7] = [DT_HASH, DT_GNU_HASH, DT_SYMTAB, DT_STRTAB, DT_VERSYM, DT_VERNEED, DT_VERDEF];

/// A run of the file, which is loaded at `address`.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

/// A run of the file and its new place.
#[derive(Clone, Copy, Default)]
pub(super) struct Move {
    pub from: Extent,
    pub to: Extent,
}

impl Move {
    /// The new place of what starts at `offset`, if it moves.
    pub fn apply(self, offset: u64, size: u64) -> Option<Extent> {
        let inside = offset.checked_sub(self.from.offset).filter(|&inside| inside < self.from.size)?;
        Some(Extent { offset: self.to.offset + inside, address: self.to.address + inside, size })
    }

    fn apply_to_address(self, address: u64) -> Option<u64> {
        Some(self.apply(self.from.offset.checked_add(address.checked_sub(self.from.address)?)?, 0)?.address)
    }
}

impl Linked<'_> {
    /// What has to move for the table of program headers to grow where it is, or `None` if that cannot move.
    pub(super) fn in_the_way(&self) -> Option<Extent> {
        let table = self.elf.header.e_phoff;
        let start = table + self.segments.len() as u64 * SEGMENT_HEADER_SIZE;
        let sections = self.elf.sections.iter().filter(|section| section.header.sh_type != SHT_NOBITS).map(|section| {
            let is_movable = section.name == ".interp" || MOVABLE_SECTIONS.contains(&section.header.sh_type);
            (section.header.sh_offset, section.header.sh_size, is_movable && section.header.is_alloc())
        });
        let segments = self.segments.iter().filter(|segment| segment.p_type != PT_LOAD);
        let segments = segments.map(|it| (it.p_offset, it.p_filesz, MOVABLE_SEGMENTS.contains(&it.p_type)));
        let mut parts: Vec<(Range<u64>, bool)> =
            sections.chain(segments).map(|(at, size, is_movable)| (at..at.saturating_add(size), is_movable)).collect();
        parts.retain(|(part, _)| !part.is_empty() && part.end > start);
        parts.sort_by_key(|(part, _)| part.start);

        let mut end = start + SEGMENT_HEADER_SIZE;
        for (part, is_movable) in parts {
            if part.start < end {
                end = (is_movable && part.start >= start).then_some(end.max(part.end))?;
            }
        }
        let load = self.loads.iter().find(|load| load.p_offset <= table && end <= load.p_offset + load.p_filesz)?;
        Some(Extent { offset: start, address: load.p_vaddr + (start - load.p_offset), size: end - start })
    }

    /// Lets the dynamic section and the symbols follow what has moved.
    pub(super) fn follow(&self, moved: Move, out: &mut [u8]) -> Result<()> {
        if let Some(table) = self.elf.section_of_type(SHT_DYNAMIC) {
            let entries = Bytes::new(self.elf.contents(table)?, "the dynamic section");
            for at in (0..entries.len()).step_by(16).filter(|&at| entries.u64(at).is_ok_and(|tag| TAGS.contains(&tag)))
            {
                if let Some(address) = moved.apply_to_address(entries.u64(at + 8)?) {
                    set_u64(out, table.header.sh_offset + at + 8, address);
                }
            }
        }
        if let Some(table) = self.elf.section_of_type(SHT_SYMTAB) {
            let symbols = Bytes::new(self.elf.contents(table)?, "the symbol table");
            for at in (0..symbols.len()).step_by(symbol::SIZE as usize) {
                let section = self.elf.sections.get(usize::from(symbols.u16(at + symbol::SECTION)?));
                let has_moved = section.is_some_and(|section| moved.apply(section.header.sh_offset, 0).is_some());
                if let Some(address) = moved.apply_to_address(symbols.u64(at + symbol::VALUE)?).filter(|_| has_moved) {
                    set_u64(out, table.header.sh_offset + at + symbol::VALUE, address);
                }
            }
        }
        Ok(())
    }
}

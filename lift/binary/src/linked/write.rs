//! Gives a library or an executable other fatbins, while its code and data stay where they are.
//!
//! A new read-only segment after all others holds a new `.nv_fatbin` with every module, so that tools which go by the
//! section see what the loader does. The pointers to the old fatbins are set to the new. The old section stays under
//! another name, for code that has its address built in.

use std::collections::HashMap;

use goblin::elf::header::ET_EXEC;
use goblin::elf::program_header::{PF_R, PT_INTERP, PT_LOAD, PT_PHDR};
use goblin::elf::section_header::{SHF_ALLOC, SHN_LORESERVE, SHT_PROGBITS};

use super::room::{Extent, Move};
use super::{Linked, SEGMENT_HEADER_SIZE};
use crate::bytes::{align, set_u64};
use crate::elf::{FATBINS, file_header, rela, section};
use crate::{Error, Result, rewrite::Change};

const OLD_FATBINS: &str = ".recubin.old_fatbin";
/// The smallest and the largest page of the systems that CUDA runs on.
const PAGES: (u64, u64) = (4 << 10, 64 << 10);
/// The most zeros that an executable is padded with for the sake of old kernels.
const MAX_PADDING: u64 = 64 << 20;
/// What is moved keeps its alignment up to this.
const ALIGNMENT: u64 = 64;

pub(crate) fn rewrite(file: &[u8], changes: &[Change<'_>]) -> Result<Vec<u8>> {
    let linked = Linked::parse(file)?;
    let (in_the_way, table_size) = (linked.in_the_way(), (linked.segments.len() as u64 + 1) * SEGMENT_HEADER_SIZE);
    let (page, start) = linked.place_segment(in_the_way.is_none())?;
    let extent = |offset, end| Extent { offset, address: start.address + (offset - start.offset), size: end - offset };
    let mut out = file.to_vec();
    out.resize(start.offset as usize, 0);

    // The segment starts with what makes way for the longer table of program headers, or else with that table.
    let (table, moved) = if let Some(from) = in_the_way {
        let (before, offset) = (table_size - SEGMENT_HEADER_SIZE, start.offset + from.offset % ALIGNMENT);
        out.resize(offset as usize, 0);
        out.extend_from_within(from.offset as usize..(from.offset + from.size) as usize);
        let table = Extent { offset: from.offset - before, address: from.address - before, size: table_size };
        (table, Move { from, to: extent(offset, offset + from.size) })
    } else {
        out.resize((start.offset + table_size) as usize, 0);
        (Extent { size: table_size, ..start }, Move::default())
    };
    let (fatbins, mut addresses) = (align(&mut out, 8), HashMap::new());
    for (old, (module, fatbin)) in linked.addresses(changes.iter().map(|change| change.0))?.into_iter().zip(changes) {
        addresses.insert(old, start.address + (out.len() as u64 - start.offset));
        out.extend_from_slice(fatbin.unwrap_or(module.stored));
        align(&mut out, 8);
    }
    let end = out.len() as u64;
    linked.repoint(&addresses, &mut out)?;
    linked.follow(moved, &mut out)?;
    linked.write_segments(table, moved, segment_header(PT_LOAD, extent(start.offset, end), page), &mut out)?;
    linked.write_sections(extent(fatbins, end), moved, &mut out)?;
    Ok(out)
}

/// A program header: two 32-bit fields, then offset, both addresses, both sizes and alignment.
fn segment_header(kind: u32, Extent { offset, address, size }: Extent, alignment: u64) -> Vec<u8> {
    let fields = [u64::from(kind) | u64::from(PF_R) << 32, offset, address, address, size, size, alignment];
    fields.map(u64::to_le_bytes).concat()
}

impl Linked<'_> {
    /// The page size, and the start of the new segment.
    fn place_segment(&self, has_table: bool) -> Result<(u64, Extent)> {
        let first = self.loads.first().ok_or_else(|| Error::Corrupt("no segment is loaded".into()))?;
        let page =
            self.loads.iter().fold(PAGES.0, |page, load| page.max(load.p_align)).min(PAGES.1).next_power_of_two();
        let end = self.loads.iter().fold(0, |end, load| end.max(load.p_vaddr + load.p_memsz));
        let (mut offset, mut address) = (self.file.len().next_multiple_of(page), end.next_multiple_of(page));
        // Before Linux 5.18, a program is told that its headers are as far from its first segment as in the file.
        let is_program = self.elf.header.e_type == ET_EXEC || self.segments.iter().any(|it| it.p_type == PT_INTERP);
        if let Some(base) = first.p_vaddr.checked_sub(first.p_offset).filter(|base| base % page == 0)
            && has_table
            && is_program
            && address - base <= offset + MAX_PADDING
        {
            offset = offset.max(address - base);
            address = base + offset;
        }
        Ok((page, Extent { offset, address, size: 0 }))
    }

    /// Sets both a pointer's relocation and its own bytes, which are what counts in a prelinked library.
    fn repoint(&self, moved: &HashMap<u64, u64>, out: &mut [u8]) -> Result<()> {
        let (relative, _) = self.relocation_types()?;
        for reference in self.references()? {
            let Some(&new) = moved.get(&reference.fatbin) else { continue };
            let own = self.offset_of(reference.address);
            own.or(reference.relocation).ok_or_else(|| Error::Corrupt("a wrapper lies in no segment".into()))?;
            if let Some(own) = own {
                set_u64(out, own, new);
            }
            if let Some(entry) = reference.relocation {
                set_u64(out, entry + rela::INFO, relative.into());
                set_u64(out, entry + rela::ADDEND, new);
            }
        }
        Ok(())
    }

    fn write_segments(&self, table: Extent, moved: Move, new: Vec<u8>, out: &mut [u8]) -> Result<()> {
        let old = self.file.part(self.elf.header.e_phoff, table.size - SEGMENT_HEADER_SIZE, "the program headers")?;
        let header = |(parsed, bytes): (&goblin::elf::ProgramHeader, &[u8])| match (
            parsed.p_type,
            moved.apply(parsed.p_offset, parsed.p_filesz),
        ) {
            (PT_PHDR, _) => segment_header(PT_PHDR, table, 8),
            (PT_LOAD, _) | (_, None) => bytes.to_vec(),
            (kind, Some(place)) => segment_header(kind, place, parsed.p_align),
        };
        let mut headers: Vec<_> =
            self.segments.iter().zip(old.data.chunks(SEGMENT_HEADER_SIZE as usize)).map(header).collect();
        // Loaded segments must be in the order of their addresses.
        let last = self.segments.iter().rposition(|segment| segment.p_type == PT_LOAD).unwrap_or_default();
        headers.insert(last + 1, new);
        let count = u16::try_from(headers.len()).ok().filter(|&count| count < u16::MAX);
        let count = count.ok_or_else(|| Error::Unsupported("rewriting a file with this many segments".into()))?;
        out[table.offset as usize..][..table.size as usize].copy_from_slice(&headers.concat());
        set_u64(out, file_header::SEGMENTS, table.offset);
        out[file_header::SEGMENT_COUNT..][..2].copy_from_slice(&count.to_le_bytes());
        Ok(())
    }

    /// Appends the names of the sections and their table, in which the new one comes last so that all keep their number.
    fn write_sections(&self, fatbins: Extent, moved: Move, out: &mut Vec<u8>) -> Result<()> {
        let (elf, count) = (&self.elf, self.elf.sections.len() as u64);
        let mut table = self.file.part(elf.header.e_shoff, count * section::SIZE, "the section table")?.data.to_vec();
        for (header, old) in (0..).step_by(section::SIZE as usize).zip(&elf.sections) {
            if let Some(place) = moved.apply(old.header.sh_offset, 0).filter(|_| old.header.sh_size > 0) {
                set_u64(&mut table, header + section::ADDRESS, place.address);
                set_u64(&mut table, header + section::OFFSET, place.offset);
            }
        }
        let names = elf.contents(&elf.sections[elf.names])?;
        let mut name = 0;
        for (index, old) in elf.named(FATBINS) {
            table[index * section::SIZE as usize..][..4].copy_from_slice(&(names.len() as u32).to_le_bytes());
            name = old.header.sh_name as u64;
        }
        let names = [names, OLD_FATBINS.as_bytes(), &[0]].concat();
        set_u64(&mut table, elf.names as u64 * section::SIZE + section::OFFSET, out.len() as u64);
        set_u64(&mut table, elf.names as u64 * section::SIZE + section::LENGTH, names.len() as u64);
        out.extend(names);

        let Extent { offset, address, size } = fatbins;
        let fields = [name | u64::from(SHT_PROGBITS) << 32, SHF_ALLOC.into(), address, offset, size, 0, 8, 0];
        table.extend(fields.map(u64::to_le_bytes).concat());
        // A count that does not fit the header goes into the first section.
        let (short, long) = if count + 1 < SHN_LORESERVE.into() { (count as u16 + 1, 0) } else { (0, count + 1) };
        set_u64(&mut table, section::LENGTH, long);
        out[file_header::SECTION_COUNT..][..2].copy_from_slice(&short.to_le_bytes());
        let start = align(out, 8);
        set_u64(out, file_header::SECTIONS, start);
        out.extend(table);
        Ok(())
    }
}

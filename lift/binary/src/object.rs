//! Gives an object file other fatbins. Their section grows where it is, and what refers into it follows.

use goblin::elf::section_header::{SHT_REL, SHT_RELA, SHT_SYMTAB};

use crate::bytes::set_u64;
use crate::elf::{Elf, FATBINS, file_header, rela, section, symbol};
use crate::rewrite::{Change, splice};
use crate::{Error, Result};

/// LLVM's compact relocations.
const SHT_CREL: u32 = 0x4000_0014;
/// What follows the section moves by a multiple of this, which keeps every table aligned.
const ALIGNMENT: usize = 64;
/// How far before its target a relocation may point: one that is relative to an instruction counts from its end.
const BIAS: u64 = 8;

pub(crate) fn rewrite(file: &[u8], changes: &[Change<'_>]) -> Result<Vec<u8>> {
    let elf = Elf::parse(file)?;
    elf.rewritable()?;
    let [(index, fatbins)] = elf.named(FATBINS).collect::<Vec<_>>()[..] else {
        return Err(Error::Unsupported(format!("rewriting an object with several {FATBINS} sections")));
    };
    let (start, old) = (fatbins.header.sh_offset, elf.contents(fatbins)?);
    let (end, new) = (start + old.len() as u64, splice(old, start, changes));
    let padded = old.len() + new.len().saturating_sub(old.len()).next_multiple_of(ALIGNMENT);

    let mut patched = file.to_vec();
    follow(&elf, index, &Moves::new(start, changes), &mut patched)?;
    let shifted = |offset: u64| if offset >= end { offset.wrapping_add((padded - old.len()) as u64) } else { offset };
    let header = |index: usize| elf.header.e_shoff + index as u64 * section::SIZE;
    for (other, section) in elf.sections.iter().enumerate() {
        set_u64(&mut patched, header(other) + section::OFFSET, shifted(section.header.sh_offset));
    }
    set_u64(&mut patched, header(index) + section::LENGTH, new.len() as u64);
    set_u64(&mut patched, file_header::SECTIONS, shifted(elf.header.e_shoff));
    let padding = vec![0; padded - new.len()];
    Ok([&patched[..start as usize], &new, &padding, &patched[end as usize..]].concat())
}

/// For the end of each fatbin in the old section: its offset, and how far what comes from there on moves.
struct Moves(Vec<(u64, u64)>);

impl Moves {
    fn new(base: u64, changes: &[Change<'_>]) -> Self {
        let ends = changes.iter().scan(0_u64, |growth, (module, fatbin)| {
            let (old, new) = (module.stored.len() as u64, fatbin.unwrap_or(module.stored).len() as u64);
            *growth = growth.wrapping_add(new.wrapping_sub(old));
            Some((module.offset - base + old, *growth))
        });
        Self(ends.collect())
    }

    fn apply(&self, offset: u64) -> u64 {
        let passed = self.0.partition_point(|&(end, _)| end <= offset.wrapping_add(BIAS));
        offset.wrapping_add(self.0[..passed].last().map_or(0, |&(_, growth)| growth))
    }
}

/// Moves the symbols in a section, and the targets of relocations against them.
fn follow(elf: &Elf<'_>, section: usize, moves: &Moves, file: &mut [u8]) -> Result<()> {
    let (symbols, table) = (elf.symbols()?, elf.section_of_type(SHT_SYMTAB).map_or(0, |table| table.header.sh_offset));
    for (index, symbol) in (0..).zip(&symbols).filter(|(_, symbol)| symbol.section == Some(section)) {
        let (entry, value) = (table + index * symbol::SIZE, symbol.entry.st_value);
        let end = moves.apply(value.wrapping_add(symbol.entry.st_size));
        set_u64(file, entry + symbol::VALUE, moves.apply(value));
        set_u64(file, entry + symbol::LENGTH, end.wrapping_sub(moves.apply(value)));
    }
    if elf.section_of_type(SHT_REL).or(elf.section_of_type(SHT_CREL)).is_some() {
        return Err(Error::Unsupported("rewriting an object whose relocations are not of the RELA form".into()));
    }
    for table in elf.sections.iter().filter(|table| table.header.sh_type == SHT_RELA) {
        for (index, relocation) in (0..).zip(elf.relocations(table)?) {
            if let Some(symbol) = symbols.get(relocation.r_sym).filter(|symbol| symbol.section == Some(section)) {
                let value = symbol.entry.st_value;
                let target = moves.apply(value.wrapping_add_signed(relocation.r_addend.unwrap_or(0)));
                let entry = table.header.sh_offset + index * rela::SIZE;
                set_u64(file, entry + rela::ADDEND, target.wrapping_sub(moves.apply(value)));
            }
        }
    }
    Ok(())
}

//! Finds the pointers to fatbins in a linked file, in every form that linkers leave them in.

use std::collections::BTreeMap;

use goblin::elf::header::{EM_AARCH64, EM_PPC64, EM_X86_64};
use goblin::elf::reloc::{R_AARCH64_ABS64, R_AARCH64_GLOB_DAT, R_AARCH64_RELATIVE};
use goblin::elf::reloc::{R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_RELATIVE};
use goblin::elf::section_header::{SHN_UNDEF, SHT_RELA};

use super::Linked;
use crate::elf::{FATBINS, Section, rela, symbol};
use crate::{Error, Result, bytes::Bytes};

/// A wrapper is this word, a version and a pointer to a fatbin. In version 2 a list of the inputs of device linking
/// follows, which the driver falls back on.
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const WRAPPERS: &str = ".nvFatBinSegment";
/// Packed relative relocations.
const SHT_RELR: u32 = 19;

/// For each processor that CUDA runs on: the relocation that adds the load address, and those that add a symbol's.
const MACHINES: [(u16, u32, [u32; 2]); 3] = [
    (EM_X86_64, R_X86_64_RELATIVE, [R_X86_64_64, R_X86_64_GLOB_DAT]),
    (EM_AARCH64, R_AARCH64_RELATIVE, [R_AARCH64_ABS64, R_AARCH64_GLOB_DAT]),
    (EM_PPC64, 22, [38, 20]),
];

/// A pointer to a fatbin. Addresses are those of the file, before the loader adds its base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Where the pointer is.
    pub address: u64,
    /// What it points at.
    pub fatbin: u64,
    /// Whether it is that of a wrapper, which starts eight bytes earlier.
    pub is_wrapper: bool,
    /// Where the file has the relocation whose addend sets it. Without one, the pointer's own bytes count.
    pub(super) relocation: Option<u64>,
}

/// The pointers of a library's or an executable's wrappers, and any others into its section of fatbins.
pub fn references(file: &[u8]) -> Result<Vec<Reference>> {
    Linked::parse(file)?.references()
}

impl Linked<'_> {
    pub(super) fn relocation_types(&self) -> Result<(u32, [u32; 2])> {
        let machine = self.elf.header.e_machine;
        let known = MACHINES.iter().find(|known| known.0 == machine).map(|&(_, relative, others)| (relative, others));
        known.ok_or_else(|| Error::Unsupported(format!("rewriting a file for the processor with number {machine}")))
    }

    pub(super) fn references(&self) -> Result<Vec<Reference>> {
        let mut found = BTreeMap::new();
        for (_, section) in self.elf.named(WRAPPERS) {
            let contents = Bytes::new(self.elf.contents(section)?, "a wrapper");
            for at in (0..contents.len()).step_by(8).filter(|&at| contents.u32(at) == Ok(WRAPPER_MAGIC)) {
                let (address, fatbin) = (section.header.sh_addr.wrapping_add(at + 8), contents.u64(at + 8)?);
                found.insert(address, Reference { address, fatbin, is_wrapper: true, relocation: None });
            }
        }
        let fatbins = self.elf.named(FATBINS).next().map(|(_, section)| &section.header);
        let mut note = |address, fatbin: u64, relocation| {
            let is_wrapper = found.get(&address).is_some_and(|known: &Reference| known.is_wrapper);
            if is_wrapper || fatbins.is_some_and(|section| fatbin.wrapping_sub(section.sh_addr) < section.sh_size) {
                found.insert(address, Reference { address, fatbin, is_wrapper, relocation });
            }
        };
        for table in self.elf.sections.iter().filter(|section| section.header.is_alloc()) {
            match table.header.sh_type {
                SHT_RELA => self.explicit(table, &mut note)?,
                SHT_RELR => self.packed(table, &mut note)?,
                _ => {}
            }
        }
        Ok(found.into_values().collect())
    }

    fn explicit(&self, table: &Section<'_>, note: &mut impl FnMut(u64, u64, Option<u64>)) -> Result<()> {
        let (relative, symbolic) = self.relocation_types()?;
        let symbols = Bytes::new(self.elf.contents(self.elf.section(table.header.sh_link as usize)?)?, "a symbol");
        for (index, relocation) in (0..).zip(self.elf.relocations(table)?) {
            let entry = symbol::SIZE * relocation.r_sym as u64;
            let base = match relocation.r_type {
                kind if kind == relative => 0,
                kind if symbolic.contains(&kind) && u32::from(symbols.u16(entry + symbol::SECTION)?) != SHN_UNDEF => {
                    symbols.u64(entry + symbol::VALUE)?
                }
                _ => continue,
            };
            let target = base.wrapping_add_signed(relocation.r_addend.unwrap_or(0));
            note(relocation.r_offset, target, Some(table.header.sh_offset + index * rela::SIZE));
        }
        Ok(())
    }

    /// An even word is the address of a pointer. An odd one has a bit for each of the next 63 places.
    fn packed(&self, table: &Section<'_>, note: &mut impl FnMut(u64, u64, Option<u64>)) -> Result<()> {
        let (words, mut next) = (Bytes::new(self.elf.contents(table)?, "a relocation table"), 0_u64);
        for at in (0..words.len()).step_by(8) {
            let word = words.u64(at)?;
            let (first, bits, count) = if word & 1 == 0 { (word, 1, 1) } else { (next, word >> 1, 63) };
            for address in (0..count).filter(|bit| bits >> bit & 1 != 0).map(|bit| first.wrapping_add(8 * bit)) {
                if let Some(offset) = self.offset_of(address) {
                    note(address, self.file.u64(offset)?, None);
                }
            }
            next = first.wrapping_add(8 * count);
        }
        Ok(())
    }
}

//! Shared libraries and executables as the loader sees them: their segments, and what their data points at.

mod dependencies;
mod pointers;
mod room;
mod write;

use goblin::container::{Container as Class, Ctx, Endian};
use goblin::elf::ProgramHeader;
use goblin::elf::program_header::PT_LOAD;

pub use self::dependencies::{Dependencies, dependencies};
pub use self::pointers::{Reference, references};
pub(crate) use self::write::rewrite;
use crate::elf::{Elf, FATBINS};
use crate::{Error, Module, Placement, Result, bytes::Bytes};

const SEGMENT_HEADER_SIZE: u64 = 56;

struct Linked<'a> {
    elf: Elf<'a>,
    file: Bytes<'a>,
    segments: Vec<ProgramHeader>,
    /// The segments that are loaded, by address.
    loads: Vec<ProgramHeader>,
}

impl<'a> Linked<'a> {
    fn parse(data: &'a [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        let (file, header) = (elf.rewritable()?, elf.header);
        let layout = Ctx::new(Class::Big, Endian::Little);
        let segments = ProgramHeader::parse(data, header.e_phoff as usize, header.e_phnum.into(), layout).ok();
        let segments = segments.filter(|_| u64::from(header.e_phentsize) == SEGMENT_HEADER_SIZE);
        let segments = segments.ok_or(Error::Truncated("the program header table"))?;
        let mut loads: Vec<_> = segments.iter().filter(|segment| segment.p_type == PT_LOAD).cloned().collect();
        loads.sort_by_key(|load| load.p_vaddr);
        for load in &loads {
            file.part(load.p_offset, load.p_filesz, "a segment")?;
            if load.p_vaddr.max(load.p_memsz) >> 56 != 0 {
                return Err(Error::Corrupt("a segment lies beyond any address space".into()));
            }
        }
        Ok(Self { elf, file, segments, loads })
    }

    /// Where the file has the pointer that is loaded at `address`.
    fn offset_of(&self, address: u64) -> Option<u64> {
        let load = self.loads[..self.loads.partition_point(|load| load.p_vaddr <= address)].last()?;
        let inside = address - load.p_vaddr;
        (inside.checked_add(8)? <= load.p_filesz).then(|| load.p_offset + inside)
    }

    /// Where each module is loaded.
    fn addresses<'m>(&self, modules: impl Iterator<Item = &'m Module<'m>>) -> Result<Vec<u64>> {
        let [(_, section)] = self.elf.named(FATBINS).collect::<Vec<_>>()[..] else {
            return Err(Error::Unsupported(format!("rewriting a file with several {FATBINS} sections")));
        };
        Ok(modules
            .map(|module| section.header.sh_addr.wrapping_add(module.offset - section.header.sh_offset))
            .collect())
    }
}

pub(crate) fn placements(file: &[u8], modules: &[Module<'_>]) -> Result<Vec<Placement>> {
    let linked = Linked::parse(file)?;
    let targets: std::collections::HashSet<_> = linked.references()?.iter().map(|pointer| pointer.fatbin).collect();
    let placement = |address| if targets.contains(address) { Placement::Replaceable } else { Placement::Unreferenced };
    Ok(linked.addresses(modules.iter())?.iter().map(placement).collect())
}

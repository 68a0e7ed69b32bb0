//! Reads which libraries a linked file needs, and where it tells the loader to look for them.

use goblin::elf::dynamic::{DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH};
use goblin::elf::section_header::SHT_DYNAMIC;

use crate::{Result, bytes::Bytes, elf::Elf};

/// What the dynamic section says about other libraries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    /// `e_machine`, which a library must share to be loaded.
    pub machine: u16,
    /// `DT_NEEDED`.
    pub needed: Vec<String>,
    /// `DT_RPATH`: directories, with colons between them, that also serve the libraries which this one loads.
    pub rpath: Option<String>,
    /// `DT_RUNPATH`: directories that serve this file alone. With it, no `rpath` counts.
    pub runpath: Option<String>,
}

/// The dependencies of a 64-bit ELF file. One that is not dynamically linked has none.
pub fn dependencies(file: &[u8]) -> Result<Dependencies> {
    let elf = Elf::parse(file)?;
    elf.rewritable()?;
    let mut found = Dependencies { machine: elf.header.e_machine, ..Dependencies::default() };
    let Some(table) = elf.section_of_type(SHT_DYNAMIC) else { return Ok(found) };
    let entries = Bytes::new(elf.contents(table)?, "the dynamic section");
    let names = Bytes::new(elf.contents(elf.section(table.header.sh_link as usize)?)?, "a string table");
    for at in (0..entries.len()).step_by(16) {
        let text = || {
            let text = names.text(entries.u64(at + 8)?)?;
            elf.charge(text.len()).map(|()| text.into_owned())
        };
        match entries.u64(at)? {
            DT_NULL => break,
            DT_NEEDED => found.needed.push(text()?),
            DT_RPATH => found.rpath = Some(text()?),
            DT_RUNPATH => found.runpath = Some(text()?),
            _ => {}
        }
    }
    Ok(found)
}

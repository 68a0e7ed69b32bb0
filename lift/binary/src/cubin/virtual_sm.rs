//! The virtual architecture of a cubin: the `compute_XX` that its source was compiled for.
//!
//! The driver reports it as a kernel's `ptxVersion`, and the host code of CUB and Thrust picks block and tile sizes by
//! it, which must be those that the kernel was compiled with.

use goblin::elf::header::EI_ABIVERSION;

use crate::{Error, Result, elf::Elf};

/// The third byte of `e_flags`.
const IN_HEADER: usize = 0x32;
/// After a note's header, the name `NVIDIA Corp` and a 16-bit version.
const IN_NOTE: usize = 0x1a;

/// The byte of the file that holds it, as found by compiling one kernel for two `.target`s.
pub(super) fn place(elf: &Elf<'_>) -> Option<usize> {
    if elf.header.e_ident[EI_ABIVERSION] <= 7 {
        return Some(IN_HEADER);
    }
    let note = elf.sections.iter().find(|section| [".note.nv.cuver", ".note.nv.cuinfo"].contains(&section.name))?;
    (elf.contents(note).ok()?.len() > IN_NOTE).then(|| note.header.sh_offset as usize + IN_NOTE)
}

/// Sets what [`Cubin::virtual_sm`](super::Cubin::virtual_sm) reads.
pub fn set_virtual_sm(cubin: &mut [u8], sm: u8) -> Result<()> {
    let place = place(&Elf::parse(cubin)?);
    cubin[place.ok_or_else(|| Error::Unsupported("a cubin that names no virtual architecture".into()))?] = sm;
    Ok(())
}

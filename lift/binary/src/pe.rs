//! Finds the fatbins of a Windows library or program.

use crate::container::host_modules;
use crate::{Error, Module, Result, bytes::Bytes};

pub(crate) const MAGIC: &[u8] = b"MZ";
const SECTION_HEADER_SIZE: u64 = 40;

pub(crate) fn modules(data: &[u8]) -> Result<Vec<Module<'_>>> {
    let file = Bytes::new(data, "the DOS header");
    let start = u64::from(file.u32(0x3c)?);
    let header = file.part(start, 24, "the PE header")?;
    if !header.data.starts_with(b"PE\0\0") {
        return Err(Error::Foreign);
    }
    let (count, optional_header_size) = (u64::from(header.u16(6)?), u64::from(header.u16(20)?));
    let table =
        file.part(start + header.len() + optional_header_size, count * SECTION_HEADER_SIZE, "the section table")?;
    // The linker cuts the names of sections to eight bytes, and merges those of one name.
    let section = |name: &[u8; 8]| {
        let named = table.data.chunks(SECTION_HEADER_SIZE as usize).find(|header| header.starts_with(name));
        let contents = named.map(|header| Bytes::new(header, "a section header")).map(|header| {
            let (size, offset) = (header.u32(8)?.min(header.u32(16)?), u64::from(header.u32(20)?));
            Ok((file.part(offset, size.into(), "a section")?.data, offset))
        });
        contents.into_iter().collect()
    };
    host_modules(section(b".nv_fatb"), || section(b"__nv_rel"))
}

//! The sections, symbols and relocations of an ELF file, on goblin's record parsers.
//!
//! goblin's whole-file parser is not used: it reads dynamic tables that we never need, and does not resolve the
//! section numbers of symbols in files with more than 65,280 sections.

use std::{cell::Cell, ffi::CStr};

use goblin::container::Ctx;
use goblin::elf::section_header::{SHN_LORESERVE, SHN_XINDEX, SHT_NOBITS, SHT_RELA, SHT_SYMTAB, SHT_SYMTAB_SHNDX};
use goblin::elf::{Header, Reloc, RelocSection, SectionHeader, Sym, Symtab};

use crate::{Error, Result, bytes::Bytes};

pub(crate) const MAGIC: &[u8] = b"\x7fELF";

/// `e_machine` of a cubin.
pub(crate) const EM_CUDA: u16 = 190;

/// How many times its own size a file may have us read. Names are shared by many records, so honest files need a few
/// times their size; without a bound, records that all cover the same bytes would take quadratic time and memory.
const READS_PER_BYTE: usize = 64;

/// The section of a host file with the fatbins that it loads, and that with the inputs of device linking.
pub(crate) const FATBINS: &str = ".nv_fatbin";
pub(crate) const UNLINKED_FATBINS: &str = "__nv_relfatbin";

/// The offsets of fields in the header of a 64-bit file.
pub(crate) mod file_header {
    pub const SEGMENTS: u64 = 0x20;
    pub const SECTIONS: u64 = 0x28;
    pub const SEGMENT_COUNT: usize = 0x38;
    pub const SECTION_COUNT: usize = 0x3c;
}

/// The size of a 64-bit section header, and the offsets of its fields.
pub(crate) mod section {
    pub const SIZE: u64 = 64;
    pub const ADDRESS: u64 = 0x10;
    pub const OFFSET: u64 = 0x18;
    pub const LENGTH: u64 = 0x20;
}

/// The same for a symbol.
pub(crate) mod symbol {
    pub const SIZE: u64 = 24;
    pub const SECTION: u64 = 6;
    pub const VALUE: u64 = 8;
    pub const LENGTH: u64 = 16;
}

/// The same for a relocation with an addend.
pub(crate) mod rela {
    pub const SIZE: u64 = 24;
    pub const INFO: u64 = 8;
    pub const ADDEND: u64 = 16;
}

pub(crate) struct Elf<'a> {
    file: Bytes<'a>,
    ctx: Ctx,
    allowance: Cell<usize>,
    pub header: Header,
    pub sections: Vec<Section<'a>>,
    /// The number of the section with the names of sections.
    pub names: usize,
}

pub(crate) struct Section<'a> {
    pub name: &'a str,
    pub header: SectionHeader,
}

pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    /// The section that defines the symbol, if any does.
    pub section: Option<usize>,
    pub entry: Sym,
}

pub(crate) fn header(file: &[u8]) -> Result<Header> {
    match file {
        [] => Err(Error::Empty),
        _ if !file.starts_with(MAGIC) => Err(Error::Foreign),
        _ => goblin::elf::Elf::parse_header(file).map_err(|_| Error::Truncated("the ELF header")),
    }
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let header = header(data)?;
        let layout = header.container().and_then(|class| Ok(Ctx::new(class, header.endianness()?)));
        let ctx = layout.map_err(|_| Error::Corrupt("the ELF header names no word size or byte order".into()))?;
        let file = Bytes::new(data, "the file");
        let table = file.part(header.e_shoff, 0, "the section table").and_then(|_| {
            SectionHeader::parse(data, header.e_shoff as usize, header.e_shnum.into(), ctx)
                .map_err(|_| Error::Truncated("the section table"))
        })?;
        if header.e_phnum != 0 {
            let size = u64::from(header.e_phnum) * u64::from(header.e_phentsize);
            file.part(header.e_phoff, size, "the program header table")?;
        }
        let names = match (table.first(), u32::from(header.e_shstrndx)) {
            (None, _) => return Err(Error::Unsupported("an ELF file without a section table".into())),
            (Some(first), SHN_XINDEX) => first.sh_link,
            (_, index) => index,
        };
        let sections = table.into_iter().map(|header| Section { name: "", header }).collect();
        let allowance = Cell::new(data.len().saturating_mul(READS_PER_BYTE));
        let mut elf = Self { file, ctx, allowance, header, sections, names: names as usize };
        let names = elf.contents(elf.section(elf.names)?)?;
        for index in 0..elf.sections.len() {
            elf.sections[index].name = elf.string(names, elf.sections[index].header.sh_name)?;
        }
        Ok(elf)
    }

    /// The whole file, if it has the one layout that CUDA runs on and that we write: 64-bit and little-endian.
    pub fn rewritable(&self) -> Result<Bytes<'a>> {
        if !self.ctx.is_big() || !self.ctx.is_little_endian() || u64::from(self.header.e_shentsize) != section::SIZE {
            return Err(Error::Unsupported("rewriting a 32-bit or big-endian ELF file".into()));
        }
        Ok(self.file)
    }

    /// The sections of this name, with their numbers.
    pub fn named(&self, name: &'static str) -> impl Iterator<Item = (usize, &Section<'a>)> {
        self.sections.iter().enumerate().filter(move |(_, section)| section.name == name)
    }

    /// Accounts for `size` bytes read or copied.
    pub fn charge(&self, size: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(size);
        self.allowance.set(left.ok_or_else(|| Error::Corrupt("its records overlap many times over".into()))?);
        Ok(())
    }

    pub fn section(&self, index: usize) -> Result<&Section<'a>> {
        self.sections.get(index).ok_or_else(|| Error::Corrupt(format!("there is no section {index}")))
    }

    /// The bytes that the file stores for a section.
    pub fn contents(&self, section: &Section<'_>) -> Result<&'a [u8]> {
        if section.header.sh_type == SHT_NOBITS {
            return Ok(&[]);
        }
        let contents = self.file.part(section.header.sh_offset, section.header.sh_size, "a section")?.data;
        self.charge(contents.len())?;
        Ok(contents)
    }

    fn string(&self, table: &'a [u8], offset: usize) -> Result<&'a str> {
        let name = table.get(offset..).and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
        let name = name.ok_or(Error::Truncated("a string table"))?;
        self.charge(name.count_bytes())?;
        name.to_str().map_err(|_| Error::Corrupt("a name is not UTF-8".into()))
    }

    pub fn section_of_type(&self, kind: u32) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.header.sh_type == kind)
    }

    pub fn symbols(&self) -> Result<Vec<Symbol<'a>>> {
        let Some(table) = self.section_of_type(SHT_SYMTAB) else { return Ok(Vec::new()) };
        let names = self.contents(self.section(table.header.sh_link as usize)?)?;
        let extended = self.section_of_type(SHT_SYMTAB_SHNDX).map(|section| self.contents(section)).transpose()?;
        let extended = Bytes::new(extended.unwrap_or_default(), "the table of extended section numbers");
        let data = self.contents(table)?;
        let entries = Symtab::parse(data, 0, data.len() / Sym::size(self.ctx.container), self.ctx)
            .map_err(|_| Error::Truncated("the symbol table"))?;
        let symbol = |(index, entry): (usize, Sym)| {
            let section = match entry.st_shndx as u32 {
                SHN_XINDEX => Some(extended.u32(4 * index as u64)? as usize),
                0 | SHN_LORESERVE.. => None,
                number => Some(number as usize),
            };
            section.map(|index| self.section(index)).transpose()?;
            Ok(Symbol { name: self.string(names, entry.st_name)?, section, entry })
        };
        entries.iter().enumerate().map(symbol).collect()
    }

    /// The entries of a `REL` or `RELA` section.
    pub fn relocations(&self, section: &Section<'_>) -> Result<Vec<Reloc>> {
        let data = self.contents(section)?;
        if data.is_empty() {
            return Ok(Vec::new());
        }
        let with_addends = section.header.sh_type == SHT_RELA;
        let entries = RelocSection::parse(data, 0, data.len(), with_addends, self.ctx).ok();
        let entries = entries.filter(|_| data.len().is_multiple_of(Reloc::size(with_addends, self.ctx)));
        Ok(entries.ok_or(Error::Truncated("a relocation table"))?.to_vec())
    }
}

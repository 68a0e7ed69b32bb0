//! Writes the small shared libraries that a session needs, so that the user needs no linker.

use std::collections::HashMap;

use goblin::elf::dynamic::*;
use goblin::elf::program_header::*;
use goblin::elf::{Elf, header, reloc, section_header};
use recubin_shim::abi::gnu_hash;

use crate::{Error, Result};

/// Code that runs at any address, and needs nothing from outside.
#[derive(Clone, Debug, Default)]
pub struct Code {
    /// The instructions and their constants.
    pub bytes: Vec<u8>,
    /// The offset of each function.
    pub functions: HashMap<String, usize>,
    /// The offset of `.eh_frame`, which lets exceptions and debuggers through.
    pub unwind: Option<usize>,
}

/// No section of ours asks for more.
pub(crate) const ALIGNMENT: usize = 64;

impl Code {
    /// Lays out an object file for x86-64 that refers to nothing but itself.
    pub fn link(object: &[u8]) -> Result<Self> {
        let damaged = || Error::Link("the object file is damaged".into());
        let elf = Elf::parse(object).map_err(|error| Error::Link(error.to_string()))?;
        let (mut code, mut starts) = (Self::default(), HashMap::new());
        for (index, section) in elf.section_headers.iter().enumerate().filter(|(_, section)| section.is_alloc()) {
            let start = code.bytes.len().next_multiple_of(ALIGNMENT);
            code.bytes.resize(start, 0);
            code.bytes.extend(section.file_range().and_then(|range| object.get(range)).ok_or_else(damaged)?);
            starts.insert(index, start);
            if section.sh_type == section_header::SHT_X86_64_UNWIND {
                code.unwind = Some(start);
                // An entry of no length ends the list.
                code.bytes.extend([0; 4]);
            }
        }
        let place = |symbol: goblin::elf::Sym| Some(starts.get(&symbol.st_shndx)? + symbol.st_value as usize);
        for (index, relocations) in &elf.shdr_relocs {
            let Some(start) = starts.get(&(elf.section_headers[*index].sh_info as usize)) else { continue };
            for relocation in relocations {
                let is_relative = matches!(relocation.r_type, reloc::R_X86_64_PC32 | reloc::R_X86_64_PLT32);
                let target = elf.syms.get(relocation.r_sym).and_then(place).filter(|_| is_relative);
                let target = target.ok_or_else(|| Error::Link("they refer to something outside".into()))?;
                let at = start + relocation.r_offset as usize;
                let distance = target as i64 + relocation.r_addend.unwrap_or(0) - at as i64;
                code.bytes.get_mut(at..at + 4).ok_or_else(damaged)?.copy_from_slice(&(distance as i32).to_le_bytes());
            }
        }
        let named = |symbol: goblin::elf::Sym| Some((elf.strtab.get_at(symbol.st_name)?.to_owned(), place(symbol)?));
        code.functions = elf.syms.iter().filter(goblin::elf::Sym::is_function).filter_map(named).collect();
        Ok(code)
    }
}

/// A library of one segment, which can be read and executed.
#[derive(Default)]
pub(crate) struct SharedLibrary<'a> {
    /// Its `SONAME`, which is also the version of all its symbols, as in NVIDIA's libraries.
    pub name: Option<&'a str>,
    pub needs: Option<&'a [u8]>,
    pub contents: &'a [u8],
    /// With their offsets in the contents.
    pub symbols: Vec<(&'a str, usize)>,
    pub unwind: Option<usize>,
}

/// Bytes in the making, in which an offset is an address too.
#[derive(Default)]
pub(crate) struct Bytes(pub Vec<u8>);

impl Bytes {
    /// Appends a part at a multiple of `alignment`, and gives its offset.
    pub fn part(&mut self, alignment: usize, bytes: &[u8]) -> u64 {
        let start = self.0.len().next_multiple_of(alignment);
        self.0.resize(start, 0);
        self.0.extend(bytes);
        start as u64
    }

    pub fn string(&mut self, text: &[u8]) -> u64 {
        self.part(1, &[text, &[0]].concat())
    }
}

/// A record of numbers, each of so many bytes.
pub(crate) fn pack<const N: usize>(sizes: [usize; N], values: [u64; N]) -> Vec<u8> {
    sizes.into_iter().zip(values).flat_map(|(size, value)| value.to_le_bytes().into_iter().take(size)).collect()
}

fn sysv_hash(name: &str) -> u64 {
    let step = |hash: u32, byte| {
        let hash = (hash << 4).wrapping_add(u32::from(byte));
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    };
    name.bytes().fold(0, step).into()
}

impl SharedLibrary<'_> {
    pub fn write(mut self) -> Vec<u8> {
        const HEADER: u64 = 64;
        const SEGMENT: u64 = 56;
        const PAGE: u64 = 4096;
        let (mut file, mut strings) = (Bytes(vec![0; (HEADER + 5 * SEGMENT) as usize]), Bytes(vec![0]));
        let contents = file.part(ALIGNMENT, self.contents);
        let mut dynamic = vec![(DT_GNU_HASH, file.part(8, &self.sort_and_hash())), (DT_FLAGS_1, DF_1_NODELETE)];

        let mut table = vec![0; 24];
        for &(name, offset) in &self.symbols {
            // A global function, in any section that is not 0.
            table
                .extend(pack([4, 2, 2, 8, 8], [strings.string(name.as_bytes()), 0x12, 1, contents + offset as u64, 0]));
        }
        dynamic.extend([(DT_SYMTAB, file.part(8, &table)), (DT_SYMENT, 24)]);
        dynamic.extend(self.needs.map(|path| (DT_NEEDED, strings.string(path))));
        if let Some(name) = self.name {
            let (hash, name) = (sysv_hash(name), strings.string(name.as_bytes()));
            // The first definition stands for the file itself.
            let version =
                |flags, index, next| pack([2, 2, 2, 2, 4, 4, 4, 4, 4], [1, flags, index, 1, hash, 20, next, name, 0]);
            let versions = [vec![0; 2], [2, 0].repeat(self.symbols.len())].concat();
            let definitions = file.part(8, &[version(1, 1, 28), version(0, 2, 0)].concat());
            dynamic.extend([(DT_SONAME, name), (DT_VERDEF, definitions), (DT_VERDEFNUM, 2)]);
            dynamic.push((DT_VERSYM, file.part(8, &versions)));
        }
        dynamic.extend([(DT_STRTAB, file.part(1, &strings.0)), (DT_STRSZ, strings.0.len() as u64), (DT_NULL, 0)]);

        // Without a table of its own, the header sends the unwinder through `.eh_frame`, which it names by distance.
        let index = file.part(4, &[1, 0x1b, 0xff, 0xff]);
        file.part(4, &pack([4], [(contents + self.unwind.unwrap_or(0) as u64).wrapping_sub(index + 4)]));
        let fixed = file.0.len() as u64;
        // The loader writes to the dynamic section.
        let entries: Vec<_> = dynamic.into_iter().flat_map(|(tag, value)| pack([8, 8], [tag, value])).collect();
        let (dynamic, size) = (file.part(PAGE as usize, &entries), entries.len() as u64);

        let segments = [
            (PT_LOAD, PF_R | PF_X, 0, fixed, PAGE),
            (PT_LOAD, PF_R | PF_W, dynamic, size, PAGE),
            (PT_DYNAMIC, PF_R | PF_W, dynamic, size, 8),
            (PT_GNU_STACK, PF_R | PF_W, 0, 0, 16),
            (self.unwind.map_or(PT_NULL, |_| PT_GNU_EH_FRAME), PF_R, index, 8, 4),
        ];
        let (kind, machine) = (header::ET_DYN.into(), header::EM_X86_64.into());
        let mut headers = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        headers.extend(pack([2, 2, 4, 8, 8, 8, 4], [kind, machine, 1, 0, HEADER, 0, 0]));
        headers.extend(pack([2; 6], [HEADER, SEGMENT, segments.len() as u64, 64, 0, 0]));
        for (kind, flags, start, size, alignment) in segments {
            let values = [kind.into(), flags.into(), start, start, start, size, size, alignment];
            headers.extend(pack([4, 4, 8, 8, 8, 8, 8, 8], values));
        }
        file.0[..headers.len()].copy_from_slice(&headers);
        file.0
    }

    /// `.gnu.hash`, for which the symbols must be in the order of their buckets. Its filter lets everything through.
    fn sort_and_hash(&mut self) -> Vec<u8> {
        let count = self.symbols.len() as u32 + 1;
        self.symbols.sort_by_cached_key(|(name, _)| gnu_hash(name.as_bytes()) % count);
        let hashes: Vec<_> = self.symbols.iter().map(|(name, _)| gnu_hash(name.as_bytes())).collect();
        let (mut buckets, mut chains) = (vec![0; count as usize], Vec::new());
        for chain in hashes.chunk_by(|a, b| a % count == b % count) {
            buckets[(chain[0] % count) as usize] = chains.len() as u32 + 1;
            chains.extend(chain.iter().zip(1..).map(|(hash, place)| hash & !1 | u32::from(place == chain.len())));
        }
        [vec![count, 1, 1, 0, u32::MAX, u32::MAX], buckets, chains]
            .concat()
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .collect()
    }
}

//! Reads and writes fatbins: a header, then for each image an entry header and its payload.

use crate::{Arch, Compression, Error, Image, ImageKind, Module, Result, Suffix, bytes::Bytes, limit::Count};

/// The first bytes of a fatbin.
pub const MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
const VERSION: u16 = 1;
const HEADER_SIZE: u16 = 16;

/// The offsets of an entry header's fields.
mod field {
    pub const KIND: u64 = 0x00;
    pub const FORMAT: u64 = 0x02;
    pub const HEADER_SIZE: u64 = 0x04;
    pub const PAYLOAD_SIZE: u64 = 0x08;
    pub const COMPRESSED_SIZE: u64 = 0x10;
    pub const OPTIONS_OFFSET: u64 = 0x14;
    pub const CODE_VERSION: u64 = 0x18;
    pub const SM: u64 = 0x1c;
    pub const FLAGS: u64 = 0x28;
    pub const DECOMPRESSED_SIZE: u64 = 0x38;
    pub const END: u64 = 0x40;
}

const KIND_PTX: u16 = 1;
const KIND_CUBIN: u16 = 2;

/// 64-bit addresses and a Linux host, as in every entry of NVIDIA's own libraries.
const USUAL_FLAGS: u64 = 0x11;
/// Set on cubins of ELF ABI version 8 in NVIDIA's own libraries.
const ABI_8_FLAG: u64 = 1 << 24;
const COMPRESSION_FLAGS: [(Compression, u64); 3] =
    [(Compression::Zlib, 0x1000), (Compression::Lz4, 0x2000), (Compression::Zstd, 0x8000)];
const SUFFIX_FLAGS: [(Suffix, u64); 2] = [(Suffix::Specific, 1 << 20), (Suffix::Family, 1 << 21)];

/// Reads the fatbins that fill `data`, which lies at `base` in its file. Zeros may pad them.
pub(crate) fn read(data: &[u8], base: u64) -> Result<Vec<Module<'_>>> {
    let (mut modules, mut at, mut count) = (Vec::new(), 0, Count::default());
    while let Some(padding) = data[at..].iter().position(|&byte| byte != 0) {
        count.add()?;
        at += padding;
        let offset = base + at as u64;
        let fatbin = Bytes::new(&data[at..], "a fatbin header");
        if fatbin.u32(0)?.to_le_bytes() != MAGIC {
            return Err(Error::Corrupt(format!("no fatbin starts at {offset:#x}, where one should")));
        }
        let (version, header_size) = (fatbin.u16(4)?, fatbin.u16(6)?);
        if version != VERSION || header_size < HEADER_SIZE {
            return Err(Error::Unsupported(format!("a fatbin of version {version} with a {header_size}-byte header")));
        }
        let entries = fatbin.part(header_size.into(), fatbin.u64(8)?, "a fatbin")?;
        let stored = &fatbin.data[..usize::from(header_size) + entries.data.len()];
        let images = images(entries, &mut count)?;
        modules.push(Module { member: None, offset, stored, relocatable: false, images });
        at += stored.len();
    }
    Ok(modules)
}

fn images<'a>(entries: Bytes<'a>, count: &mut Count) -> Result<Vec<Image<'a>>> {
    let (mut images, mut at) = (Vec::new(), 0);
    while at < entries.len() {
        count.add()?;
        let header = entries.part(at, entries.u32(at + field::HEADER_SIZE)?.into(), "an image's header")?;
        let flags = header.u64(field::FLAGS)?;
        let payload = entries.part(at + header.len(), header.u64(field::PAYLOAD_SIZE)?, "an image")?;
        let compression = flagged(&COMPRESSION_FLAGS, flags).unwrap_or(Compression::None);
        let (stored, size) = match compression {
            Compression::None => (payload, payload.len()),
            _ => (
                payload.part(0, header.u32(field::COMPRESSED_SIZE)?.into(), "a compressed image")?,
                header.u64(field::DECOMPRESSED_SIZE)?,
            ),
        };
        let kind = match header.u16(field::KIND)? {
            KIND_PTX => ImageKind::Ptx,
            KIND_CUBIN => ImageKind::Cubin,
            other => ImageKind::Other(other),
        };
        let arch = Arch { sm: header.u32(field::SM)?, suffix: flagged(&SUFFIX_FLAGS, flags).unwrap_or(Suffix::None) };
        images.push(Image { kind, arch, compression, header: header.data, stored: stored.data, size });
        at += header.len() + payload.len();
    }
    Ok(images)
}

fn flagged<T: Copy>(table: &[(T, u64)], flags: u64) -> Option<T> {
    table.iter().find(|(_, flag)| flags & flag != 0).map(|&(value, _)| value)
}

fn flag_of<T: PartialEq>(table: &[(T, u64)], wanted: T) -> u64 {
    table.iter().find(|(value, _)| *value == wanted).map_or(0, |&(_, flag)| flag)
}

/// Builds the fatbin of one module.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    entries: Vec<u8>,
}

impl Builder {
    /// Adds an image of another file as it is.
    pub fn copy(&mut self, image: &Image<'_>) -> &mut Self {
        if image.header.is_empty() {
            self.cubin(image.arch, image.stored)
        } else {
            self.push(image.header, image.stored)
        }
    }

    /// Adds a cubin, uncompressed, which every driver reads.
    pub fn cubin(&mut self, arch: Arch, cubin: &[u8]) -> &mut Self {
        self.machine_code(arch, cubin, Compression::None)
    }

    /// Adds a cubin, compressed with LZ4 as `nvcc -Xfatbin -compress-all` does it.
    pub fn compressed_cubin(&mut self, arch: Arch, cubin: &[u8]) -> &mut Self {
        self.machine_code(arch, cubin, Compression::Lz4)
    }

    fn machine_code(&mut self, arch: Arch, cubin: &[u8], compression: Compression) -> &mut Self {
        let abi = cubin.get(goblin::elf::header::EI_ABIVERSION).copied().unwrap_or_default();
        self.entry(KIND_CUBIN, arch, [abi.into(), 1], if abi >= 8 { ABI_8_FLAG } else { 0 }, cubin, compression)
    }

    /// Adds PTX, compressed with LZ4 as nvcc does it.
    pub fn ptx(&mut self, arch: Arch, ptx: &str) -> &mut Self {
        let version = ptx.lines().find_map(|line| {
            let (major, minor) = line.strip_prefix(".version")?.trim().split_once('.')?;
            Some([minor.parse().ok()?, major.parse().ok()?])
        });
        let text = [ptx.as_bytes(), &[0]].concat();
        self.entry(KIND_PTX, arch, version.unwrap_or_default(), 0, &text, Compression::Lz4)
    }

    fn entry(
        &mut self,
        kind: u16,
        arch: Arch,
        [minor, major]: [u16; 2],
        flags: u64,
        contents: &[u8],
        compression: Compression,
    ) -> &mut Self {
        let packed = (compression == Compression::Lz4).then(|| lz4_flex::block::compress(contents));
        let flags = flags | flag_of(&COMPRESSION_FLAGS, compression);
        // PTX comes with the place and size of its options for ptxas, which we leave empty.
        let (options, header_size) = if kind == KIND_PTX { (field::END, field::END + 8) } else { (0, field::END) };
        let mut header = vec![0; header_size as usize];
        let mut set = |offset: u64, value: &[u8]| header[offset as usize..][..value.len()].copy_from_slice(value);
        set(field::KIND, &kind.to_le_bytes());
        set(field::FORMAT, &[1, 1]);
        set(field::HEADER_SIZE, &(header_size as u32).to_le_bytes());
        set(field::OPTIONS_OFFSET, &(options as u32).to_le_bytes());
        set(field::CODE_VERSION, &(u32::from(major) << 16 | u32::from(minor)).to_le_bytes());
        set(field::SM, &arch.sm.to_le_bytes());
        set(field::FLAGS, &(USUAL_FLAGS | flags | flag_of(&SUFFIX_FLAGS, arch.suffix)).to_le_bytes());
        if let Some(packed) = &packed {
            set(field::COMPRESSED_SIZE, &(packed.len() as u32).to_le_bytes());
            set(field::DECOMPRESSED_SIZE, &(contents.len() as u64).to_le_bytes());
        }
        self.push(&header, packed.as_deref().unwrap_or(contents))
    }

    fn push(&mut self, header: &[u8], payload: &[u8]) -> &mut Self {
        let (start, padded) = (self.entries.len(), payload.len().next_multiple_of(8));
        self.entries.extend(header);
        self.entries[start + field::PAYLOAD_SIZE as usize..][..8].copy_from_slice(&(padded as u64).to_le_bytes());
        self.entries.extend(payload);
        self.entries.resize(start + header.len() + padded, 0);
        self
    }

    /// The fatbin. Those of several modules can be written back to back.
    pub fn finish(&self) -> Vec<u8> {
        let size = self.entries.len() as u64;
        [&MAGIC[..], &VERSION.to_le_bytes(), &HEADER_SIZE.to_le_bytes(), &size.to_le_bytes(), &self.entries].concat()
    }
}

//! Recognises a file by its content, and lists the modules and images in it.

use std::{borrow::Cow, fmt, io::Read};

use goblin::elf::header::{ET_EXEC, ET_REL};

use crate::elf::{self, EM_CUDA, Elf};
use crate::{Arch, Cubin, Error, Result, cubin, fatbin};

/// The most bytes that a compressed image may expand to: 1 GiB.
pub const MAX_IMAGE_SIZE: u64 = 1 << 30;

/// A file with GPU code.
#[derive(Clone, Debug)]
pub struct Container<'a> {
    /// What kind of file it is.
    pub kind: ContainerKind,
    /// The modules, in the order of the file.
    pub modules: Vec<Module<'a>>,
}

/// The kinds of file that hold GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    /// One image of machine code.
    Cubin,
    /// One or more fatbins, back to back.
    Fatbin,
    /// A shared library.
    Library,
    /// An executable.
    Executable,
    /// An object file.
    Object,
}

/// One translation unit, which the driver loads as a whole from the image that suits the GPU.
#[derive(Clone, Debug)]
pub struct Module<'a> {
    /// Where its fatbin starts in the file.
    pub offset: u64,
    /// Whether it is an input of device linking, rather than something to launch.
    pub relocatable: bool,
    /// The same code in different forms.
    pub images: Vec<Image<'a>>,
}

/// A module's code for one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    /// The form of the code.
    pub kind: ImageKind,
    /// The architecture that it is for.
    pub arch: Arch,
    /// How `stored` is compressed.
    pub compression: Compression,
    /// Its header in the fatbin, which a cubin on its own lacks.
    pub header: &'a [u8],
    /// The bytes in the file.
    pub stored: &'a [u8],
    /// The size of [`Image::data`].
    pub size: u64,
}

/// The form of an image's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    /// Machine code.
    Cubin,
    /// PTX text, which in a fatbin ends with one or more zero bytes.
    Ptx,
    /// Another of NVIDIA's forms, such as LTO IR, by its number in the fatbin.
    Other(u16),
}

/// How an image is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Not at all.
    None,
    /// One raw LZ4 block.
    Lz4,
    /// One Zstandard frame.
    Zstd,
    /// zlib, which we recognise but do not read.
    Zlib,
}

impl<'a> Container<'a> {
    /// Reads the directory of a file. Images are neither decompressed nor parsed.
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        if file.starts_with(&fatbin::MAGIC) {
            return Ok(Self { kind: ContainerKind::Fatbin, modules: fatbin::read(file, 0)? });
        }
        let header = elf::header(file)?;
        if header.e_machine == EM_CUDA {
            let (arch, size) = (cubin::arch_of(&header)?, file.len() as u64);
            let image =
                Image { kind: ImageKind::Cubin, arch, compression: Compression::None, header: &[], stored: file, size };
            let module = Module { offset: 0, relocatable: header.e_type == ET_REL, images: vec![image] };
            return Ok(Self { kind: ContainerKind::Cubin, modules: vec![module] });
        }
        let elf = Elf::parse(file)?;
        let kind = match header.e_type {
            ET_REL => ContainerKind::Object,
            ET_EXEC => ContainerKind::Executable,
            // A position-independent executable has a library's type, but names its loader.
            _ if elf.sections.iter().any(|section| section.name == ".interp") => ContainerKind::Executable,
            _ => ContainerKind::Library,
        };
        // A linked file may keep the inputs of device linking beside the result; they are the same kernels again.
        for (name, relocatable) in [(".nv_fatbin", false), ("__nv_relfatbin", true)] {
            let mut modules = Vec::new();
            for section in elf.sections.iter().filter(|section| section.name == name) {
                let found = fatbin::read(elf.contents(section)?, section.header.sh_offset)?;
                modules.extend(found.into_iter().map(|module| Module { relocatable, ..module }));
            }
            if !modules.is_empty() {
                return Ok(Self { kind, modules });
            }
        }
        Err(Error::NoDeviceCode)
    }
}

impl<'a> Module<'a> {
    /// The images of machine code.
    pub fn cubins(&self) -> impl Iterator<Item = &Image<'a>> {
        self.images.iter().filter(|image| image.kind == ImageKind::Cubin)
    }
}

impl<'a> Image<'a> {
    /// Reads an image of machine code.
    pub fn cubin(&self) -> Result<Cubin> {
        let mut cubin = Cubin::parse(&self.data()?)?;
        // The `f` suffix is only recorded in the fatbin.
        cubin.arch.suffix = cubin.arch.suffix.max(self.arch.suffix);
        Ok(cubin)
    }

    /// The image's contents, decompressed if need be.
    pub fn data(&self) -> Result<Cow<'a, [u8]>> {
        let damaged = |cause: &dyn fmt::Display| {
            Error::Corrupt(format!("the {} image for {} does not decompress: {cause}", self.compression, self.arch))
        };
        let data = match self.compression {
            Compression::None => return Ok(Cow::Borrowed(self.stored)),
            Compression::Zlib => return Err(Error::Unsupported("an image compressed with zlib".into())),
            _ if self.size > MAX_IMAGE_SIZE => return Err(Error::TooLarge(self.size)),
            // A byte of LZ4 stands for at most 255, so a false size is caught before it is allocated.
            Compression::Lz4 if self.size / 255 > self.stored.len() as u64 => Vec::new(),
            Compression::Lz4 => {
                lz4_flex::block::decompress(self.stored, self.size as usize).map_err(|e| damaged(&e))?
            }
            Compression::Zstd => {
                let decoder = ruzstd::decoding::StreamingDecoder::new(self.stored).map_err(|e| damaged(&e))?;
                let mut data = Vec::new();
                decoder.take(self.size + 1).read_to_end(&mut data).map_err(|e| damaged(&e))?;
                data
            }
        };
        if data.len() as u64 != self.size {
            return Err(damaged(&format_args!("it does not hold the {} bytes that it claims", self.size)));
        }
        Ok(Cow::Owned(data))
    }
}

impl fmt::Display for ContainerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::Library => "library",
            Self::Executable => "executable",
            Self::Object => "object",
        })
    }
}

impl fmt::Display for ImageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cubin => f.pad("cubin"),
            Self::Ptx => f.pad("ptx"),
            Self::Other(number) => f.pad(&format!("kind-{number}")),
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
        })
    }
}

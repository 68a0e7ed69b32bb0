//! One entry of a fatbin, and its decompression.

use std::{borrow::Cow, fmt};

use crate::{Arch, Cubin, Error, Limit, MAX_IMAGE_SIZE, Result};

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
    /// One zlib stream.
    Zlib,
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
            _ if self.size > MAX_IMAGE_SIZE => return Err(Error::TooLarge(Limit::Image)),
            Compression::Zlib => {
                crate::limit::read(flate2::bufread::ZlibDecoder::new(self.stored), self.size, damaged)?
            }
            // A byte of LZ4 stands for at most 255, so a false size is caught before it is allocated.
            Compression::Lz4 if self.size / 255 > self.stored.len() as u64 => Vec::new(),
            Compression::Lz4 => {
                let mut data = crate::limit::buffer(self.size)?;
                data.resize(self.size as usize, 0);
                let size = lz4_flex::block::decompress_into(self.stored, &mut data).map_err(|e| damaged(&e))?;
                data.truncate(size);
                data
            }
            Compression::Zstd => {
                let decoder = ruzstd::decoding::StreamingDecoder::new(self.stored).map_err(|e| damaged(&e))?;
                crate::limit::read(decoder, self.size, damaged)?
            }
        };
        if data.len() as u64 != self.size {
            return Err(damaged(&format_args!("it does not hold the {} bytes that it claims", self.size)));
        }
        Ok(Cow::Owned(data))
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

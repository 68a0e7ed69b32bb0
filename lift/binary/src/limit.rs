//! The limits on what a file may have us read, so that a small file cannot ask for much time or memory.

use std::{fmt, io::Read};

use crate::{Error, Result};

/// The most bytes that a compressed image may expand to: 1 GiB.
pub const MAX_IMAGE_SIZE: u64 = 1 << 30;
/// The most bytes that a member of a wheel may expand to.
pub(crate) const MAX_MEMBER_SIZE: u64 = 4 << 30;
/// The most members, or modules and images, in one file.
const MAX_COUNT: usize = 1_000_000;
/// How many times its own size a file may expand to, beyond an allowance. NVIDIA's libraries stay under 20.
const MAX_RATIO: u64 = 100;
/// That allowance for the members of a wheel, which are all held at once. For images it is [`MAX_IMAGE_SIZE`].
pub(crate) const MEMBERS_ALLOWANCE: u64 = 256 << 20;

/// A limit that a file can exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    /// The size of one image.
    #[error("an image may decompress to {} GiB", MAX_IMAGE_SIZE >> 30)]
    Image,
    /// The size of one member of a wheel.
    #[error("a member may decompress to {} GiB", MAX_MEMBER_SIZE >> 30)]
    Member,
    /// The size of all images, or of all members, with the allowance for them.
    #[error("a file may decompress to {MAX_RATIO} times its size plus {} MiB", .0 >> 20)]
    Expansion(u64),
    /// The number of parts.
    #[error("a file may have {MAX_COUNT} members, or modules and images")]
    Count,
    /// The depth of archives.
    #[error("a static archive may lie in a wheel, but not in another static archive")]
    Nesting,
}

/// Counts the parts of a file as they are read.
#[derive(Default)]
pub(crate) struct Count(usize);

impl Count {
    pub fn add(&mut self) -> Result<()> {
        self.0 += 1;
        check_count(self.0)
    }
}

pub(crate) fn check_count(count: usize) -> Result<()> {
    if count > MAX_COUNT { Err(Error::TooLarge(Limit::Count)) } else { Ok(()) }
}

pub(crate) fn check_expansion(file: &[u8], expanded: u64, allowance: u64) -> Result<()> {
    let is_within = expanded <= allowance + MAX_RATIO * file.len() as u64;
    if is_within { Ok(()) } else { Err(Error::TooLarge(Limit::Expansion(allowance))) }
}

/// Room for `size` bytes, or an error in the place of the allocator's abort.
pub(crate) fn buffer(size: u64) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(size as usize).map(|()| buffer).map_err(|_| Error::OutOfMemory(size))
}

/// Reads a stream that claims `size` bytes, and one more if it has that.
pub(crate) fn read(stream: impl Read, size: u64, damaged: impl Fn(&dyn fmt::Display) -> Error) -> Result<Vec<u8>> {
    let mut data = buffer(size + 1).map_err(|_| Error::OutOfMemory(size))?;
    stream.take(size + 1).read_to_end(&mut data).map_err(|error| damaged(&error))?;
    Ok(data)
}

//! Checked little-endian access to the bytes of a file.

use crate::{Error, Result};

/// A run of bytes that knows what it is, so that a read past its end can say so.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a> {
    pub data: &'a [u8],
    what: &'static str,
}

impl<'a> Bytes<'a> {
    pub fn new(data: &'a [u8], what: &'static str) -> Self {
        Self { data, what }
    }

    /// The `size` bytes at `offset`, which are `what`.
    pub fn part(self, offset: u64, size: u64, what: &'static str) -> Result<Self> {
        let start = usize::try_from(offset).ok();
        let end = offset.checked_add(size).and_then(|end| usize::try_from(end).ok());
        let data = start.zip(end).and_then(|(start, end)| self.data.get(start..end));
        Ok(Self { data: data.ok_or(Error::Truncated(what))?, what })
    }

    pub fn len(self) -> u64 {
        self.data.len() as u64
    }

    fn array<const N: usize>(self, offset: u64) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.part(offset, N as u64, self.what)?.data);
        Ok(array)
    }

    pub fn u8(self, offset: u64) -> Result<u8> {
        self.array(offset).map(u8::from_le_bytes)
    }

    pub fn u16(self, offset: u64) -> Result<u16> {
        self.array(offset).map(u16::from_le_bytes)
    }

    pub fn u32(self, offset: u64) -> Result<u32> {
        self.array(offset).map(u32::from_le_bytes)
    }

    pub fn u64(self, offset: u64) -> Result<u64> {
        self.array(offset).map(u64::from_le_bytes)
    }

    /// The text from `offset` to the next zero byte.
    pub fn text(self, offset: u64) -> Result<std::borrow::Cow<'a, str>> {
        let rest = self.data.get(offset as usize..).and_then(|rest| std::ffi::CStr::from_bytes_until_nul(rest).ok());
        Ok(rest.ok_or(Error::Truncated(self.what))?.to_string_lossy())
    }

    /// All of the bytes as 32-bit words.
    pub fn words(self) -> Result<Vec<u32>> {
        (0..self.len()).step_by(4).map(|offset| self.u32(offset)).collect()
    }
}

/// Overwrites a 64-bit field whose place has been checked by reading it.
pub(crate) fn set_u64(file: &mut [u8], offset: u64, value: u64) {
    file[offset as usize..][..8].copy_from_slice(&value.to_le_bytes());
}

/// Appends zeros up to a multiple of `alignment`, and returns the new length.
pub(crate) fn align(file: &mut Vec<u8>, alignment: u64) -> u64 {
    file.resize(file.len().next_multiple_of(alignment as usize), 0);
    file.len() as u64
}

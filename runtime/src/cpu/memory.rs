//! Global memory: buffers of the host at device addresses.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::{fs::File, io, os::fd::AsRawFd};

use memmap2::{Advice, MmapOptions, MmapRaw};
use recubin_llvm::host::abi::Access;

use crate::{Error, Result};

/// Unused addresses after each buffer, so that a short overrun does not land in the next.
const GAP: u64 = 1 << 20;
const HUGE_PAGE: u64 = 2 << 20;

/// A run of device addresses, and the memory of the host behind it.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
    pub host: *mut u8,
}

impl Extent {
    /// The host's pointer for `size` bytes at `address`, if they lie inside.
    pub fn locate(self, address: u64, size: u64) -> Option<*mut u8> {
        let offset = address.checked_sub(self.start)?;
        (offset.checked_add(size)? <= self.size).then(|| self.host.wrapping_add(offset as usize))
    }
}

/// What a launch sees of global memory.
///
/// # Safety
///
/// An extent must start at a multiple of 256, both on the device and on the host. Its memory must stay valid, and Rust
/// must hold no reference to it, for as long as `self` is borrowed.
pub unsafe trait Memory: Sync {
    /// The extent that holds `address`, if any does.
    fn find(&self, address: u64, access: Access) -> Option<Extent>;
}

#[derive(Default)]
pub struct Buffers {
    /// Each with its size.
    by_address: BTreeMap<u64, (MmapRaw, u64)>,
}

impl Buffers {
    /// A buffer of zeros: at `address`, a multiple of 256, or else at its own address in this process.
    pub fn allocate(&mut self, size: u64, address: Option<u64>) -> Result<u64> {
        let map = MmapOptions::new().len(size.saturating_add(GAP) as usize).map_anon();
        let map = MmapRaw::from(map.map_err(|error| Error::Usage(format!("cannot allocate {size} bytes: {error}")))?);
        if size >= HUGE_PAGE {
            // Only a hint.
            _ = map.advise(Advice::HugePage);
        }
        let address = address.unwrap_or(map.as_ptr() as u64);
        self.by_address.insert(address, (map, size));
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        self.by_address
            .remove(&address)
            .map(drop)
            .ok_or_else(|| Error::Usage(format!("no buffer starts at {address:#x}")))
    }

    /// Puts the start of `file` in the place of a buffer's memory.
    pub fn share(&mut self, address: u64, file: &File) -> io::Result<()> {
        let (map, size) = self.by_address.get(&address).ok_or(io::ErrorKind::NotFound)?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        if file.metadata()?.len() < *size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: it replaces a part of our own mapping, which nothing borrows.
        let mapped = unsafe { libc::mmap(map.as_mut_ptr().cast(), *size as usize, access, flags, file.as_raw_fd(), 0) };
        if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// The last buffer that starts at or before `address`.
    pub fn extent(&self, address: u64) -> Option<Extent> {
        let (&start, (map, size)) = self.by_address.range(..=address).next_back()?;
        Some(Extent { start, size: *size, host: map.as_mut_ptr() })
    }

    fn locate(&self, address: u64, size: usize) -> Result<*mut u8> {
        let found = self.extent(address).and_then(|extent| extent.locate(address, size as u64));
        found.ok_or_else(|| Error::Usage(format!("the {size} bytes at {address:#x} are not within one buffer")))
    }

    pub fn bytes(&self, address: u64, size: usize) -> Result<&[u8]> {
        // SAFETY: they are mapped, and a device launches only while it is borrowed mutably.
        self.locate(address, size).map(|start| unsafe { std::slice::from_raw_parts(start, size) })
    }

    pub fn bytes_mut(&mut self, address: u64, size: usize) -> Result<&mut [u8]> {
        // SAFETY: they are mapped, and nothing else borrows the buffers.
        self.locate(address, size).map(|start| unsafe { std::slice::from_raw_parts_mut(start, size) })
    }
}

// SAFETY: maps start at pages, and only calls that borrow `self` mutably remove them.
unsafe impl Memory for Buffers {
    fn find(&self, address: u64, _: Access) -> Option<Extent> {
        self.extent(address).filter(|extent| address - extent.start < extent.size)
    }
}

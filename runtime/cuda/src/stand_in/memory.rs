//! Allocations, copies and fills.
//!
//! The device's memory is in the recubin process. The program has each buffer's addresses too: closed to it for the
//! device's own, so that no pointer of the host can equal one of the device, and mapped for managed and pinned memory.

use std::collections::{BTreeMap, HashMap};
use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf};

use nix::libc;
use recubin_attach::memory_file;
use recubin_runtime::Device;

use super::properties::total_memory;
use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};
use crate::files::mappings;
use crate::{Area, Buffer, BufferKind, Source, Transfer};

/// Copies go in pieces that stay in the processor's cache.
const PIECE: u64 = 256 << 10;
const PITCH: u64 = 512;
/// How often a place is sought that is free in both processes.
pub const ATTEMPTS: usize = 64;

#[derive(Default)]
pub struct Allocations {
    /// Variables among them.
    buffers: BTreeMap<u64, Buffer>,
    used: u64,
    /// Memory of the program's own that it has registered, with its address on the device if it has one.
    registered: HashMap<u64, Option<u64>>,
}

pub const CALLS: Calls = &[
    ("cuMemAlloc_v2 cuMemAllocAsync cudaMalloc cudaMallocAsync", Context, |r| {
        r.allocate(r.word(1), BufferKind::Device)
    }),
    ("cuMemAllocManaged cudaMallocManaged", Context, |r| r.allocate(r.word(1), BufferKind::Managed)),
    ("cuMemAllocHost_v2 cuMemHostAlloc cudaMallocHost cudaHostAlloc", Context, |r| {
        r.allocate(r.word(1), BufferKind::Pinned)
    }),
    ("cuMemAllocPitch_v2 cudaMallocPitch", Context, |r| {
        let pitch = r.word(2).checked_next_multiple_of(PITCH).ok_or(Code::OUT_OF_MEMORY)?;
        r.put_word(1, pitch)?;
        r.allocate(pitch.saturating_mul(r.word(3)), BufferKind::Device)
    }),
    ("cuMemFree_v2 cudaFree", Idle, |r| r.free(false)),
    ("cuMemFreeAsync cudaFreeAsync", Context, |r| r.free(false)),
    ("cuMemFreeHost cudaFreeHost", Idle, |r| r.free(true)),
    ("cuMemGetInfo_v2 cudaMemGetInfo", Context, |r| {
        r.offer(0, &total_memory().saturating_sub(r.state.allocations.used).to_le_bytes())?;
        r.offer(1, &total_memory().to_le_bytes())
    }),
    ("cuMemGetAddressRange_v2", Context, |r| {
        let buffer = r.state.allocations.find(r.word(2)).ok_or(Code::NOT_FOUND)?;
        r.offer(0, &buffer.address.to_le_bytes()).and_then(|()| r.offer(1, &buffer.size.to_le_bytes()))
    }),
    ("cuMemHostRegister_v2 cudaHostRegister", Context, |r| {
        require(!r.state.allocations.registered.contains_key(&r.word(0)), Code::ALREADY_REGISTERED)?;
        let twin = r.map_file_at(r.word(0), r.word(1));
        r.state.allocations.registered.insert(r.word(0), twin);
        Ok(())
    }),
    ("cuMemHostUnregister cudaHostUnregister", Context, |r| {
        let twin = r.state.allocations.registered.remove(&r.word(0)).ok_or(Code::NOT_REGISTERED)?;
        twin.map_or(Ok(()), |twin| Ok(r.state.cpu.free(twin)?))
    }),
    ("cuMemHostGetDevicePointer_v2 cudaHostGetDevicePointer", Context, |r| {
        let (host, allocations) = (r.word(1), &r.state.allocations);
        let own = || allocations.find(host).is_some_and(is_shared).then_some(host).ok_or(Code::INVALID_VALUE);
        r.put_word(0, allocations.registered.get(&host).map_or_else(own, |twin| twin.ok_or(Code::NOT_SUPPORTED))?)
    }),
    ("cuPointerGetAttribute", Context, |r| r.put(0, &r.pointer_attribute(r.int(1), r.word(2))?)),
    ("cudaPointerGetAttributes", Context, |r| {
        const UNREGISTERED: u64 = (-2_i64 << 32) as u64;
        let address = r.word(1);
        let words = match r.state.allocations.find(address).map(|buffer| &buffer.kind) {
            None => [UNREGISTERED, 0, address],
            Some(BufferKind::Pinned) => [1, address, address],
            Some(BufferKind::Device | BufferKind::Variable(_)) => [2, address, 0],
            Some(BufferKind::Managed) => [3, address, address],
        };
        r.put(0, words.map(u64::to_le_bytes).as_flattened())
    }),
    // Hints, which a device is free to ignore.
    ("cuMemAdvise cuMemAdvise_v2@12020 cudaMemAdvise cudaMemAdvise_v2", Context, |_| Ok(())),
    (
        "cuMemPrefetchAsync cuMemPrefetchAsync_v2@12020 cudaMemPrefetchAsync cudaMemPrefetchAsync_v2",
        Context,
        |_| Ok(()),
    ),
];

fn is_shared(buffer: &Buffer) -> bool {
    matches!(buffer.kind, BufferKind::Managed | BufferKind::Pinned)
}

impl Allocations {
    /// The buffer that holds an address.
    fn find(&self, address: u64) -> Option<&Buffer> {
        let (_, buffer) = self.buffers.range(..=address).next_back()?;
        (address - buffer.address < buffer.size).then_some(buffer)
    }
}

impl Request<'_> {
    pub fn allocate(&mut self, size: u64, kind: BufferKind) -> Result {
        if size == 0 {
            return require(self.is_runtime(), Code::INVALID_VALUE).and_then(|()| self.put_word(0, 0));
        }
        self.put_word(0, 0)?;
        require(size <= total_memory().saturating_sub(self.state.allocations.used), Code::OUT_OF_MEMORY)?;
        // A place that the program uses is held for now, so that the next try gets another.
        let (mut taken, mut found) = (Vec::new(), None);
        while found.is_none() && taken.len() < ATTEMPTS {
            let Ok(address) = self.state.cpu.allocate(size as usize) else { break };
            match self.map(address, size, kind != BufferKind::Device) {
                Ok(()) => found = Some(address),
                Err(_) => taken.push(address),
            }
        }
        taken.into_iter().try_for_each(|address| self.state.cpu.free(address))?;
        let address = found.ok_or(Code::OUT_OF_MEMORY)?;
        self.add_buffer(Buffer { address, size, kind });
        self.put_word(0, address)
    }

    pub fn add_buffer(&mut self, buffer: Buffer) {
        self.state.allocations.used += buffer.size;
        self.state.allocations.buffers.insert(buffer.address, buffer.clone());
        self.state.tell(|watcher| watcher.allocated(buffer));
    }

    /// Gives the program the addresses of a buffer, and its memory too if it is to be shared. That clears it.
    pub fn map(&mut self, address: u64, size: u64, is_shared: bool) -> io::Result<()> {
        if !is_shared {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
            return self
                .call
                .system(libc::SYS_mmap, &[address, size, libc::PROT_NONE as u64, flags as u64, u64::MAX])
                .map(drop);
        }
        let file = memory_file(size)?;
        self.state.cpu.share(address, &file).map_err(io::Error::other)?;
        self.call.map_file(&file, Some(address), |_| ()).map(drop)
    }

    /// Kernels can reach the program's own memory only where it shares a file that it has open. Gives their address.
    fn map_file_at(&mut self, address: u64, size: u64) -> Option<u64> {
        let mappings = mappings(self.state.id).ok()?;
        let mapping = mappings.iter().find(|it| it.addresses.start == address && it.offset == 0 && it.is_shared)?;
        let mut open = fs::read_dir(format!("/proc/{}/fd", self.state.id)).ok()?.flatten().map(|entry| entry.path());
        let is_it = |link: &PathBuf| {
            fs::read_link(link).is_ok_and(|path| path == mapping.path)
                && fs::metadata(link).is_ok_and(|it| it.ino() == mapping.inode && it.len() >= size)
        };
        let file = fs::File::options().read(true).write(true).open(open.find(is_it)?).ok()?;
        let twin = self.state.cpu.allocate(size as usize).ok()?;
        self.state.cpu.share(twin, &file).ok().map(|()| twin)
    }

    pub fn free(&mut self, is_pinned: bool) -> Result {
        let address = self.word(0);
        if address == 0 {
            return Ok(());
        }
        let buffer = self.state.allocations.buffers.get(&address).ok_or(Code::INVALID_VALUE)?;
        let is_allocated = !matches!(buffer.kind, BufferKind::Variable(_));
        require(is_allocated && is_pinned == (buffer.kind == BufferKind::Pinned), Code::INVALID_VALUE)?;
        self.call.unmap(address, buffer.size)?;
        self.state.allocations.used -= buffer.size;
        self.state.allocations.buffers.remove(&address);
        self.state.tell(|watcher| watcher.freed(address));
        Ok(self.state.cpu.free(address)?)
    }

    /// Takes back from the program the addresses of all its allocations.
    pub fn unmap_all(&mut self) {
        for buffer in self.state.allocations.buffers.values().filter(|it| !matches!(it.kind, BufferKind::Variable(_))) {
            // It fails only if the program has ended.
            _ = self.call.unmap(buffer.address, buffer.size);
        }
    }

    fn pointer_attribute(&self, which: u32, address: u64) -> Result<Vec<u8>> {
        let buffer = self.state.allocations.find(address).ok_or(Code::INVALID_VALUE)?;
        let (int, word) = (|value: u32| value.to_le_bytes().to_vec(), |value: u64| value.to_le_bytes().to_vec());
        Ok(match which {
            2 => int(if buffer.kind == BufferKind::Pinned { 1 } else { 2 }), // the type of memory
            3 => word(address),                                              // the device's pointer
            4 => word(require(is_shared(buffer), Code::INVALID_VALUE).map(|()| address)?), // the host's
            7 | 11 => word(buffer.address),                                  // the buffer's identity, and its start
            8 => int((buffer.kind == BufferKind::Managed).into()),
            9 => int(0), // the device
            12 => word(buffer.size),
            _ => return Err(Code::NOT_SUPPORTED),
        })
    }

    /// Whether a side of a transfer is the device's memory, in which case all of it must lie in one buffer.
    fn is_on_device(&self, area: &Area, [width, height, depth]: [u64; 3]) -> Result<bool> {
        let Some(buffer) = self.state.allocations.find(area.address) else {
            return require(!area.is_device, Code::INVALID_VALUE).map(|()| false);
        };
        let steps = [height, depth].into_iter().zip(area.pitches).map(|(count, pitch)| pitch.saturating_mul(count - 1));
        let end = steps.fold((area.address - buffer.address).saturating_add(width), u64::saturating_add);
        require(end <= buffer.size, Code::INVALID_VALUE).map(|()| true)
    }

    pub fn transfer(&mut self, transfer: &Transfer) -> Result {
        require(!transfer.has_bad_pitch(), self.either(Code::INVALID_VALUE, Code::INVALID_PITCH))?;
        if transfer.bytes() == 0 {
            return Ok(());
        }
        let (width, memory) = (transfer.size[0], self.call.memory);
        let writes_device = self.is_on_device(&transfer.to, transfer.size)?;
        let reads_device = transfer.source().map_or(Ok(false), |area| self.is_on_device(area, transfer.size))?;
        let mut piece = match &transfer.from {
            Source::Pattern(pattern) => pattern.repeat(width.min(PIECE) as usize / pattern.len()),
            Source::Area(_) => vec![0; width.min(PIECE) as usize],
        };
        for (to, from) in transfer.rows() {
            for offset in (0..width).step_by(PIECE as usize) {
                let piece = &mut piece[..(width - offset).min(PIECE) as usize];
                match from.map(|from| from.wrapping_add(offset)) {
                    Some(from) if reads_device => self.state.cpu.read(from, piece)?,
                    Some(from) => memory.read_into(from, piece)?,
                    None => {}
                }
                let to = to.wrapping_add(offset);
                if writes_device { self.state.cpu.write(to, piece)? } else { memory.write(to, piece)? }
            }
        }
        self.state.tell(|watcher| watcher.transferred(transfer));
        Ok(())
    }
}

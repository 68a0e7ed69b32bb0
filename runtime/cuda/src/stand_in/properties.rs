//! What the device says of itself.

use nix::unistd::{SysconfVar, sysconf};

use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};

const NAME: &str = "recubin CPU device";
const UUID: &[u8; 16] = b"recubin-cpu-0000";
/// The shared memory that a kernel may have without asking, and the most that it may ask for.
pub const SHARED: [u32; 2] = [48 << 10, 227 << 10];
/// What fits on a multiprocessor at one time.
pub const RESIDENT_THREADS: u32 = 2048;
pub const RESIDENT_BLOCKS: u32 = 32;
/// Every attribute up to this one that is not listed is 0.
const LAST_ATTRIBUTE: u32 = 160;

/// The number of a `CUdevice_attribute`, its value, and its offset in `cudaDeviceProp` before CUDA 13 and since then.
/// An offset of 0 stands for none. A field that is a `size_t` has zeros in its upper half.
type Attribute = (u32, u32, [usize; 2]);

pub const CALLS: Calls = &[
    ("cuDeviceGetName", Driver, |r| r.device(2).and_then(|()| r.put_name(NAME))),
    ("cuDeviceGetPCIBusId cudaDeviceGetPCIBusId", Driver, |r| r.device(2).and_then(|()| r.put_name("0000:00:00.0"))),
    ("cuDeviceGetUuid cuDeviceGetUuid_v2@11040", Driver, |r| r.device(1).and_then(|()| r.put(0, UUID))),
    ("cuDeviceTotalMem_v2", Driver, |r| r.device(1).and_then(|()| r.put_word(0, total_memory()))),
    ("cuDeviceComputeCapability", Driver, |r| {
        r.device(2)?;
        r.put_int(0, r.stand_in.arch.sm / 10).and_then(|()| r.put_int(1, r.stand_in.arch.sm % 10))
    }),
    ("cuDeviceGetAttribute cudaDeviceGetAttribute", Driver, |r| {
        r.device(2)?;
        require((1..=LAST_ATTRIBUTE).contains(&r.int(1)), Code::INVALID_VALUE)?;
        r.put_int(0, r.attributes().into_iter().find(|(number, ..)| *number == r.int(1)).map_or(0, |it| it.1))
    }),
    ("cudaGetDeviceProperties cudaGetDeviceProperties_v2", Driver, |r| {
        r.device(1).and_then(|()| r.put(0, &r.properties()))
    }),
];

/// The machine's memory.
pub fn total_memory() -> u64 {
    let number = |name| sysconf(name).ok().flatten().map_or(0, i64::unsigned_abs);
    number(SysconfVar::_PHYS_PAGES) * number(SysconfVar::PAGE_SIZE)
}

impl Request<'_> {
    /// Fills a buffer whose size is the second argument.
    fn put_name(&self, name: &str) -> Result {
        let room = self.int(1).cast_signed();
        require(room > 0, Code::INVALID_VALUE)?;
        self.put(0, &[&name.as_bytes()[..name.len().min(room as usize - 1)], &[0]].concat())
    }

    pub fn multiprocessors(&self) -> u32 {
        self.stand_in.options.cores as u32
    }

    fn attributes(&self) -> Vec<Attribute> {
        let sm = self.stand_in.arch.sm;
        vec![
            (1, 1024, [320, 320]), // threads in a block
            (2, 1024, [324, 324]), // a block's size
            (3, 1024, [328, 328]),
            (4, 64, [332, 332]),
            (5, i32::MAX as u32, [336, 336]), // a grid's size
            (6, 65535, [340, 340]),
            (7, 65535, [344, 344]),
            (8, SHARED[0], [296, 296]),
            (9, 64 << 10, [352, 352]),         // constant memory
            (10, 32, [308, 308]),              // a warp's size
            (11, i32::MAX as u32, [312, 312]), // the largest pitch
            (12, 64 << 10, [304, 304]),        // registers of a block
            (13, 1_000_000, [348, 0]),         // the clock, in kHz
            (14, 512, [368, 368]),             // the alignment of textures
            (16, self.multiprocessors(), [388, 384]),
            (19, 1, [400, 392]),       // it can map the host's memory
            (36, 1_000_000, [608, 0]), // the memory's clock
            (37, 64, [612, 592]),      // the width of its bus
            (38, 1 << 20, [616, 596]), // the L2 cache
            (39, RESIDENT_THREADS, [624, 604]),
            (41, 1, [604, 588]),  // addresses are unified
            (51, 32, [376, 376]), // the alignment of pitches
            (75, sm / 10, [360, 360]),
            (76, sm % 10, [364, 364]),
            (81, SHARED[1], [640, 624]), // shared memory of a multiprocessor
            (82, 64 << 10, [648, 632]),  // its registers
            (83, 1, [652, 636]),         // managed memory
            (89, 1, [676, 656]),         // which the host may use at any time
            (95, 1, [688, 668]),         // cooperative launches
            (97, SHARED[1], [696, 672]),
            (106, RESIDENT_BLOCKS, [712, 688]),
        ]
    }

    fn properties(&self) -> Vec<u8> {
        let (layout, size) = match self.version() / 1000 {
            13 => (1, 1008),
            _ if self.name.ends_with("_v2") => (0, 1032),
            _ => (0, 728),
        };
        let mut bytes = vec![0; size];
        let mut set = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
        set(0, NAME.as_bytes());
        set(256, UUID);
        set(288, &total_memory().to_le_bytes());
        let fields = self.attributes().into_iter().filter(|(.., offsets)| offsets[layout] != 0);
        fields.for_each(|(_, value, offsets)| set(offsets[layout], &value.to_le_bytes()));
        bytes
    }
}

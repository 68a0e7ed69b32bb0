//! What a record holds: the messages of `probes/record.cu`, and notes on what the host did between them.

use std::sync::Arc;

use recubin_probe::Header;
use recubin_probe::marks::{Direction, Site, Space};
use serde::{Deserialize, Serialize};

use crate::Inspection;

const ACCESS: u8 = 128;
pub const PASSED: u8 = 193;
pub const MET: u8 = 195;
pub const EXITED: u8 = 196;
/// The tag of the first inspection's registers. The others follow it.
pub const INSPECTED: u8 = 208;

/// What a message says. Its second word is the address, the barrier or the lanes, and the rest is the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Access(Space, Direction),
    /// An atomic operation has found the old value.
    Fetched(Space),
    /// The access was skipped. Its value is where the space ends.
    Skipped {
        space: Space,
        direction: Direction,
        is_misaligned: bool,
    },
    /// At a barrier for a given number of threads.
    Arrived,
    /// Its value, like that of an exit, is the number of reads that the thread has left out since its last.
    Passed,
    Fenced,
    /// Lanes of a warp have waited for each other.
    Met,
    Exited,
    Inspected(usize),
    /// Another probe's.
    Foreign,
}

impl Event {
    /// The tag of such an access.
    pub const fn access(space: Space, direction: Direction) -> u8 {
        ACCESS | (space as u8) << 2 | direction as u8
    }

    #[inline]
    pub fn of(header: Header) -> Self {
        let tag = header.tag();
        let space = [Space::Global, Space::Shared, Space::Local, Space::Constant][usize::from(tag >> 2 & 3)];
        let direction = [Direction::Load, Direction::Store, Direction::Atomic, Direction::Atomic][usize::from(tag & 3)];
        match tag {
            ACCESS..144 => Self::Access(space, direction),
            144..160 => Self::Fetched(space),
            160..192 => Self::Skipped { space, direction, is_misaligned: tag < 176 },
            192 => Self::Arrived,
            PASSED => Self::Passed,
            194 => Self::Fenced,
            MET => Self::Met,
            EXITED => Self::Exited,
            INSPECTED.. => Self::Inspected(usize::from(tag - INSPECTED)),
            _ => Self::Foreign,
        }
    }
}

/// What the host did.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Note {
    /// Kernels are numbered in the order of these.
    Kernel(Kernel),
    Inspection(Inspection),
    Allocated(Buffer),
    Freed(u64),
    Written {
        address: u64,
        size: u64,
    },
    Copied {
        to: u64,
        from: u64,
        size: u64,
    },
    /// The messages that follow are this launch's.
    Launch(Launch),
    End(Option<Stop>),
    /// The first bytes of the buffer at an address, for the viewer.
    Contents(u64, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub sites: Arc<[Site]>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// Why a launch did not finish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub message: String,
    /// The kind of finding that it is, the site, and the numbers of the block and the thread.
    pub blame: Option<(crate::Kind, u32, u32, u32)>,
}

/// A range of global memory that kernels may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    /// Of its first byte.
    pub address: u64,
    /// In bytes.
    pub size: u64,
    /// For people.
    pub name: String,
    /// What it is an array of, if that is known.
    pub element: Option<Element>,
    /// The elements in a row, or 0 if it has no rows.
    pub width: u64,
}

/// A type of number, by its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Element {
    /// With a sign.
    Signed(u8),
    /// Without one.
    Unsigned(u8),
    /// Of IEEE 754.
    Float(u8),
}

impl Buffer {
    /// A buffer of bytes whose meaning is not known.
    pub fn new(address: u64, size: u64, name: impl Into<String>) -> Self {
        Self { address, size, name: name.into(), element: None, width: 0 }
    }

    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }

    /// Words, unless it says otherwise.
    pub(crate) fn element_size(&self) -> u64 {
        self.element.map_or(4, |element| element.size().into())
    }

    /// What is at `address`, which may lie outside it.
    pub(crate) fn describe(&self, address: u64) -> String {
        let (offset, size) = (address.wrapping_sub(self.address).cast_signed(), self.element_size().cast_signed());
        match self.element.filter(|_| offset % size == 0) {
            Some(_) => format!("{}[{}]", self.name, offset / size),
            None => format!("{}{offset:+}", self.name),
        }
    }
}

impl Element {
    pub(crate) fn size(self) -> u8 {
        let (Self::Signed(size) | Self::Unsigned(size) | Self::Float(size)) = self;
        size.clamp(1, 8)
    }

    /// The number that the low `bits` are. A half is shown as its bits.
    pub(crate) fn show(self, bits: u64) -> String {
        let unused = 64 - 8 * u32::from(self.size());
        match self {
            Self::Float(4) => format!("{:?}", f32::from_bits(bits as u32)),
            Self::Float(8) => format!("{:?}", f64::from_bits(bits)),
            Self::Float(_) => format!("{:#x}", bits << unused >> unused),
            Self::Signed(_) => ((bits << unused).cast_signed() >> unused).to_string(),
            Self::Unsigned(_) => (bits << unused >> unused).to_string(),
        }
    }

    /// What `bits` most likely are: floats of a usual magnitude, or else an integer.
    pub(crate) fn guess(bits: u64, size: u8) -> Self {
        let single = f32::from_bits(bits as u32).abs();
        if size >= 4 && (1e-12..1e12).contains(&single) { Self::Float(4) } else { Self::Signed(size.min(4)) }
    }
}

/// The place of item `number` in a box of `size`.
pub fn coordinates(number: u32, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(|length| length.max(1));
    [number % x, number / x % y, number / x / y]
}

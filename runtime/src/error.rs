//! What can go wrong on a device.

use std::fmt;

/// The result of a call to a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to a device failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The call asks for something that cannot be.
    #[error("{0}")]
    Usage(String),
    /// There is no driver, or it finds no GPU.
    #[error("there is no GPU: {0}")]
    NoGpu(String),
    /// The driver failed.
    #[error("the CUDA driver failed to {action}: {cause}")]
    Driver {
        /// What it was asked to do.
        action: &'static str,
        /// Its name for the error.
        cause: String,
    },
    /// The kernel went wrong on a GPU, which does not say where.
    #[error("kernel {kernel} failed on the GPU with {cause}; the CPU device can tell the thread and the instruction")]
    GpuFault {
        /// The kernel's name.
        kernel: String,
        /// The driver's name for the error.
        cause: String,
    },
    /// The kernel went wrong on the CPU.
    #[error(transparent)]
    Fault(#[from] Box<Fault>),
    /// The code cannot be compiled for the CPU.
    #[error(transparent)]
    Compile(#[from] recubin_llvm::Error),
}

/// Why a kernel did not finish on the CPU, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    /// The kernel's name.
    pub kernel: String,
    /// The block's place in the grid.
    pub block: [u32; 3],
    /// The thread's place in the block.
    pub thread: [u32; 3],
    /// The address of the SASS instruction.
    pub origin: u32,
    /// What went wrong.
    pub kind: FaultKind,
}

/// What went wrong in a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// An access is outside every buffer and variable, or outside its own space.
    OutOfBounds { address: u64, size: u64, writes: bool },
    /// An access is not aligned to its size.
    Misaligned { address: u64, size: u64, writes: bool },
    /// The kernel trapped.
    Trap,
    /// An `assert` failed: its place and its text.
    Assertion(String),
    /// `free` was given an address that `malloc` had not given, or that was free already.
    BadFree(u64),
    /// This handle names no texture or surface.
    NoImage(u32),
    /// An access that is to trap outside its surface did.
    OutsideSurface,
    /// A lane named lanes to work with, but not itself.
    NotInMask(u32),
    /// Threads wait for something that cannot happen any more.
    Deadlock,
    /// A block ran for longer than it may.
    Timeout,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, block: [x, y, z], thread: [a, b, c], origin, kind } = self;
        write!(f, "kernel {}, block {x},{y},{z}, thread {a},{b},{c}, at {origin:#06x}: {kind}", kernel.escape_debug())
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use recubin_llvm::host::abi::{LOCAL, PARAMETERS, PEERS, SHARED};
        let (problem, address, size, writes) = match *self {
            Self::OutOfBounds { address, size, writes } => ("out-of-bounds", address, size, writes),
            Self::Misaligned { address, size, writes } => ("misaligned", address, size, writes),
            Self::Trap => return f.write_str("trap"),
            Self::Assertion(ref text) => return write!(f, "assertion failed: {text}"),
            Self::BadFree(address) => return write!(f, "free of {address:#x}, which is not allocated"),
            Self::NoImage(handle) => return write!(f, "there is no texture or surface with the handle {handle:#x}"),
            Self::OutsideSurface => return f.write_str("access outside a surface"),
            Self::NotInMask(mask) => return write!(f, "the lane is not in its own mask {mask:#010x}"),
            Self::Deadlock => return f.write_str("deadlock: it waits for something that no thread will do"),
            Self::Timeout => return f.write_str("timeout: the block is still running, and may be in an endless loop"),
        };
        write!(f, "{problem} {} of {size} bytes at ", if writes { "write" } else { "read" })?;
        let spaces = [(SHARED, "shared"), (LOCAL, "local"), (PARAMETERS, "parameter"), (PEERS, "cluster")];
        match spaces.into_iter().find(|(start, _)| start.abs_diff(address) < 1 << 40) {
            Some((start, space)) => write!(f, "{space} offset {}", address.wrapping_sub(start).cast_signed()),
            None => write!(f, "address {address:#x}"),
        }
    }
}

//! What compiled code and the CPU device agree on.
//!
//! Kernels compute with *device addresses*. Each access turns one into a pointer of the host, and is checked on the
//! way unless it has been proved to be in bounds. Specialised code also takes it that global memory lies at its device
//! addresses.

use std::ffi::c_void;

pub use recubin_ir::{Bounds, ImageOp, Shape};

pub use super::images::IMAGE_ACCESSES;

/// The device address of a block's shared memory. Like the next three it is no address of the host.
pub const SHARED: u64 = 0x7ff1 << 48;
/// The device address of a thread's stack.
pub const LOCAL: u64 = 0x7ff2 << 48;
/// The device address of the kernel's parameters.
pub const PARAMETERS: u64 = 0x7ff3 << 48;
/// The device address of the shared memory of a cluster's blocks, each [`PEER_STRIDE`] after the last.
pub const PEERS: u64 = 0x7ff4 << 48;
pub const PEER_STRIDE: u64 = 1 << 24;

/// The slot that holds each thread's [`Point`], by its number. A slot is an array of `u32` with one for each thread.
pub const STATE_SLOT: usize = 0;
/// The first of the slots in which a [`Wait`] has its operands.
pub const OPERAND_SLOT: usize = 1;
/// The first of the two slots in which a [`Wait`] gets its results.
pub const RESULT_SLOT: usize = 5;
pub(super) const FIRST_FREE_SLOT: usize = 7;

/// The distance between slots, in words. It is no power of two, which would crowd them into one set of the cache.
pub const fn slot_stride(threads: usize) -> usize {
    threads.next_multiple_of(32) + 16
}

/// Runs threads `first..end` of a block, all of which stand at `point`, until each has reached its next.
pub type Entry = unsafe extern "C" fn(
    uniforms: *const Uniforms,
    parameters: *const u8,
    windows: *mut Window,
    slots: *mut u32,
    shared: *mut u8,
    local: *mut u8,
    point: u32,
    first: u32,
    end: u32,
);

/// Answers a request from an instruction at [`Site`] number `site`. Zero ends the run of the block.
pub type Service =
    unsafe extern "C" fn(host: *mut c_void, request: Request, site: u32, thread: u32, a: u64, b: u64) -> u64;

/// The messages that an outbox holds, four words each, after four words of which the first counts them.
pub const OUTBOX_MESSAGES: usize = 512;

/// Clears a block's tallies, and adds to the totals of each its sum, and the sum of each warp's greatest amount.
pub type Fold = unsafe extern "C" fn(cells: *mut u32, totals: *mut [u64; 2], warps: usize, narrow: usize, wide: usize);

/// What all threads of a block read, and none writes.
#[repr(C)]
pub struct Uniforms {
    pub service: Service,
    pub host: *mut c_void,
    /// Null. Specialised code adds global addresses to it, since LLVM sees no stride in a pointer made from a number.
    pub origin: *mut u8,
    /// Where probes put their messages and their tallies.
    pub outbox: *mut u64,
    pub tallies: *mut u32,
    pub block_index: [u32; 3],
    pub block_size: [u32; 3],
    pub grid_size: [u32; 3],
    /// The bytes of shared memory, static and dynamic.
    pub shared_size: u32,
    pub dynamic_shared_size: u32,
    pub processor: u32,
    pub processors: u32,
    /// Nonzero to run threads from last to first. Specialised code does not.
    pub reverse: u32,
    pub cluster_size: [u32; 3],
    pub cluster_count: [u32; 3],
    pub cluster_blocks: u32,
    pub cluster_rank: u32,
    /// Nonzero if the kernel asks for clusters.
    pub has_clusters: u32,
    /// The upper and the lower word of the address that `grid.sync()` counts at.
    pub grid_barrier: [u32; 2],
}

/// The memory that a site used last. It holds an access at `start + n * alignment` for each `n` below `count`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Window {
    pub start: u64,
    pub count: u64,
    /// What turns a device address into a pointer of the host when added to it.
    pub displacement: u64,
}

/// What compiled code asks of the device.
#[repr(u32)]
#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// `(address, size)`: a pointer to that memory. The device may also move the site's [`Window`] there.
    Resolve,
    /// `(address)`: the access has left the space that it belongs to.
    Stray,
    Trap,
    /// Loops have turned many times: whether to go on.
    Tick,
    /// `(format, arguments)`: `vprintf`'s result plus one.
    Print,
    /// `(size)`: `malloc`'s result plus one.
    Allocate,
    /// `(address)`.
    Free,
    /// `(file, line)`: the place of the assertion that is about to fail.
    Locate,
    /// `(condition)`: the text of an assertion that has failed.
    Assert,
    /// The outbox is full.
    Deliver,
    /// The outbox's last message waits for an answer, which goes into its second word.
    Interrupt,
    /// A time in nanoseconds.
    Clock,
    /// `(variable)`: the handle of the image that is bound to a reference.
    Handle,
    /// `(index, word)`: an argument of the next [`Request::Image`].
    PutWord,
    /// `(number)`: carries out one of [`IMAGE_ACCESSES`].
    Image,
    /// `(index)`: one of its results, as the lower word.
    TakeWord,
}

/// An instruction that the device may have to speak of.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The address of its SASS instruction.
    pub origin: u32,
    pub access: Option<Access>,
    pub span: Option<Span>,
}

/// The memory that several accesses lie in. In specialised code the first checks all of it, and the others nothing.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The site of the first.
    pub leader: usize,
    /// The place of this access in the span.
    pub offset: u64,
    pub size: u64,
}

/// An access to memory.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub space: Space,
    /// In bytes, or 0 where that is an operand.
    pub size: u64,
    pub alignment: u64,
    pub writes: bool,
    /// Whether what it writes may be a float.
    pub holds_floats: bool,
}

/// What an access is known to go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Shared,
    Local,
    Parameters,
    /// Global or constant memory.
    Global,
    Any,
}

/// A place where a thread can stand while others run. Threads start at point 0.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub wait: Wait,
    /// The address of its SASS instruction.
    pub origin: u32,
}

/// The number of the [`Point`] at which a thread has ended.
pub const EXITED: u32 = u32::MAX;

/// What a thread waits for. The comments give the operands and the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    /// Nothing, but it polls memory that another thread may have to write first.
    Poll,
    /// The whole block, at barrier 0.
    Block,
    /// `(barrier, threads or 0 for all, predicate)`: what [`Barrier`] says.
    Barrier(Barrier),
    /// `(lanes, ...)`.
    Warp(Collective),
    /// [`Collective::Meet`], where the lanes are known to be all.
    WholeWarp,
    /// One half of the barrier for all threads of the cluster.
    Cluster(Barrier),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    Arrive,
    /// Gives the number of true predicates, and the number of false ones.
    Wait,
}

/// What the lanes of a warp do together, with the operands after the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    Meet,
    /// `(value, source lane)`: that lane's value.
    Shuffle,
    /// `(predicate)`: the lanes where it is true, and the lanes where it is false.
    Vote,
    /// `(low word, high word)`: the lanes with the same value.
    Match,
    /// `(value)`: all values combined.
    Reduce(Reduction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Add,
    Min,
    Max,
    UnsignedMin,
    UnsignedMax,
    And,
    Or,
    Xor,
}

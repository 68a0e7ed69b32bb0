//! What the shim and the recubin process agree on. Both come from one build, and nothing here outlives a run.

use core::sync::atomic::{AtomicU32, AtomicU64};

/// The symbol of the [`Plan`].
pub const PLAN: &str = "recubin_plan";
/// The socket in the session's directory.
pub const SOCKET: &str = "socket";
/// The file in the session's directory that holds the [`Board`] and the rings.
pub const RINGS: &str = "rings";

/// What the shim is to do. Offsets count from the plan's start, and strings end with a zero byte.
#[repr(C)]
pub struct Plan {
    /// The offset of the session's directory.
    pub directory: u32,
    /// The offset and the count of the [`Library`] records.
    pub libraries: [u32; 2],
    /// The offset and the count of the [`Symbol`] records.
    pub symbols: [u32; 2],
}

/// Libraries by the name of their file.
#[repr(C)]
pub struct Library {
    /// The offset of a pattern, in which `*` stands for any text.
    pub pattern: u32,
    /// The offset of the path to load instead, or 0.
    pub stand_in: u32,
}

/// A function to look for.
#[repr(C)]
pub struct Symbol {
    /// The offset of its name.
    pub name: u32,
    /// Its [`gnu_hash`].
    pub hash: u32,
    /// A bit for each [`Library`] in which to look.
    pub libraries: u32,
    /// [`NOTE`], [`SERVE`], or the offset of a wrapper.
    pub action: u32,
}

/// Leave the function alone, but remember where it is.
pub const NOTE: u32 = 0;
/// Send its calls to the recubin process.
pub const SERVE: u32 = 1;

/// The hash of a symbol's name in `.gnu.hash`.
pub fn gnu_hash(name: &[u8]) -> u32 {
    name.iter().fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}

/// How many words of a call are passed on: six from registers, and the rest from the stack.
pub const ARGUMENTS: usize = 16;
/// The bytes at [`Message::scratch`].
pub const SCRATCH: usize = 256;

/// What the shim sends. The first on each connection brings along the process's memory, as an open file.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Message {
    /// Tells this process from all others, even from itself before an `exec`.
    pub process: u64,
    /// The process of which this one is a copy, or 0.
    pub forked_from: u64,
    /// Tells this thread from all others of the process.
    pub thread: u64,
    /// The number of the [`Symbol`] that was called.
    pub symbol: u64,
    /// The number of the [`Library`] that has it.
    pub library: u64,
    /// The address of the function itself.
    pub real: u64,
    /// Memory that lasts until the call returns.
    pub scratch: u64,
    /// The call's arguments.
    pub arguments: [u64; ARGUMENTS],
}

/// The answer to a [`Message`]. Unless it ends the call, the shim sends back one word and waits for the next order.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Order {
    /// One of [`order`].
    pub kind: u64,
    /// What it is about.
    pub subject: u64,
    /// What else it needs.
    pub arguments: [u64; ARGUMENTS],
}

/// The kinds of [`Order`].
pub mod order {
    /// End the call with the subject as its result.
    pub const RETURN: u64 = 0;
    /// End the call with the result of the real function on the arguments.
    pub const FORWARD: u64 = 1;
    /// Call the function at the subject.
    pub const CALL: u64 = 2;
    /// Make the system call with this number. A failure gives the negated `errno`.
    pub const SYSTEM: u64 = 3;
    /// Give the address of the symbol with this number, or 0.
    pub const FIND: u64 = 4;
    /// Give a thunk that serves the symbol with this number. The arguments are the real function and the library.
    pub const DIVERT: u64 = 5;
}

/// The words of a wrapper's frame that belong to the shim. The values that the wrapper captures follow.
pub const FRAME: usize = 4 + MAX_COUNTERS;
/// The most values that a wrapper captures.
pub const MAX_CAPTURES: usize = 64;
/// Where a wrapper finds `enter(slot, frame, top) -> real` in the slot that it is given.
pub const SLOT_ENTER: usize = 8;
/// Where it finds `leave(slot, frame, captures)`.
pub const SLOT_LEAVE: usize = 16;

/// The most counters of the processor that are read.
pub const MAX_COUNTERS: usize = 4;
/// The most threads that record at one time.
pub const MAX_RINGS: usize = 4096;
/// The words in a ring.
pub const RING_WORDS: usize = 1 << 17;
/// Where the first ring starts in its file.
pub const RINGS_START: usize = 1 << 20;

/// The start of the file of rings. Each thread writes its calls to a ring, and the recubin process empties them.
#[repr(C)]
pub struct Board {
    /// The recubin process, or 0 once it reads no more.
    pub reader: AtomicU32,
    /// A futex that wakes it.
    pub bell: AtomicU32,
    /// How many rings have been used.
    pub used: AtomicU32,
    /// How many counters each record has.
    pub counter_count: AtomicU32,
    /// Each counter's type and number for `perf_event_open`.
    pub counters: [[AtomicU32; 2]; MAX_COUNTERS],
    /// The nanoseconds in 2^32 ticks of [`time_stamp`], or 0 if calls are timed by `CLOCK_MONOTONIC`.
    pub tick: AtomicU64,
    /// Calls that could not be recorded.
    pub lost: AtomicU64,
    /// Threads that were denied the counters.
    pub uncounted: AtomicU64,
    /// The state of each ring.
    pub rings: [Ring; MAX_RINGS],
}

const _: () = assert!(size_of::<Board>() <= RINGS_START);

/// The processor's time stamp counter.
#[allow(unsafe_code)]
pub fn time_stamp() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has it.
    return unsafe { core::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// A time stamp in nanoseconds, given [`Board::tick`].
pub fn nanoseconds(time_stamp: u64, tick: u64) -> u64 {
    ((u128::from(time_stamp) * u128::from(tick)) >> 32) as u64
}

/// The state of a ring. Positions count words, and never wrap.
#[repr(C, align(128))]
pub struct Ring {
    /// The process and the thread that write to it, in the upper and the lower half.
    pub owner: AtomicU64,
    /// The end of what is written.
    pub head: AtomicU64,
    /// The end of what is read.
    pub tail: AtomicU64,
}

/// The words of a record, in order. The counters and the captured values follow.
pub mod record {
    /// The symbol's number in bits 0 to 15, the flags, and the process in the upper half.
    pub const TAG: usize = 0;
    /// When the call began, in nanoseconds.
    pub const START: usize = 1;
    /// The nanoseconds that it took.
    pub const WALL: usize = 2;
    /// Those for which its thread ran.
    pub const CPU: usize = 3;
    /// Those that recording has cost the thread in reading counters and in waiting, since its last record.
    pub const OVERHEAD: usize = 4;
    /// How many these are.
    pub const WORDS: usize = 5;

    /// The call was made within another recorded call.
    pub const NESTED: u64 = 1 << 16;
    /// It is the first of its thread.
    pub const FIRST: u64 = 1 << 17;
}

/// A `perf_event_attr` of the first version, for a counter of one thread in user mode that is read as a group.
pub fn counter_attributes(kind: u32, number: u32) -> [u64; 8] {
    const FORMAT_GROUP: u64 = 1 << 3;
    const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 3 << 5;
    [64 << 32 | u64::from(kind), number.into(), 0, 0, FORMAT_GROUP, EXCLUDE_KERNEL_AND_HYPERVISOR, 0, 0]
}

//! Times the calls that wrappers report, and writes them to the thread's ring.
//!
//! A ring lies in a file that the recubin process maps too, so a record is safe once it is written, whatever becomes of
//! the program.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*, compiler_fence};

use super::slots::Slot;
use super::system::{self, ESRCH, File, MONOTONIC, READ_WRITE, THREAD_CPU, clock, number};
use crate::abi::{self, Board, FRAME, MAX_COUNTERS, MAX_RINGS, RING_WORDS, RINGS, RINGS_START, record};

/// The thread's CPU clock takes a system call. It is read only when this many nanoseconds have passed since the last
/// time, and the thread is taken to have run in between.
const CPU_STEP: u64 = 50_000;

type Words = [AtomicU64; RING_WORDS];

pub struct Process {
    board: AtomicU64,
    is_detached: AtomicBool,
    rings: [Mapped; MAX_RINGS],
}

/// What a process holds for a ring. It passes from a thread that has ended to the next.
struct Mapped {
    words: AtomicU64,
    /// The files of the counters, each plus one.
    counters: [AtomicU32; MAX_COUNTERS],
}

pub struct Thread {
    /// The process for which the rest holds.
    process: Cell<u64>,
    ring: Cell<Option<Held>>,
    /// The board's.
    tick: Cell<u64>,
    flags: Cell<u64>,
    /// The frame of the outermost call that is under way, and its start.
    outermost: Cell<(usize, u64)>,
    /// The wall clock and the CPU clock when the latter was last read.
    reading: Cell<[u64; 2]>,
    overhead: Cell<u64>,
    /// A signal handler may make a call while a record is being written.
    is_writing: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Held {
    board: &'static Board,
    state: &'static abi::Ring,
    words: &'static Words,
    counter_count: usize,
    /// The file of the group of counters.
    counters: Option<u64>,
}

/// A wrapper's frame, which its captured values follow.
#[repr(C)]
pub struct Frame {
    start: u64,
    cpu: u64,
    flags: u64,
    process: u64,
    counters: [u64; MAX_COUNTERS],
}

const _: () = assert!(size_of::<Frame>() == 8 * FRAME);

/// Starts to time a call, and gives the function to call. `top` is where the wrapper's return address lies.
pub extern "C" fn enter(slot: &Slot, frame: &mut core::mem::MaybeUninit<Frame>, top: usize) -> usize {
    let (thread, process, real) = (&system::thread().record, system::process().token(), slot.real());
    if thread.process.replace(process) != process {
        thread.ring.set(None);
        thread.ring.set(claim(process));
        thread.tick.set(board().map_or(0, |board| board.tick.load(Relaxed)));
        thread.flags.set(record::FIRST);
        thread.reading.set([0; 2]);
    }
    let is_nested = thread.is_in_call(top);
    let (flags, counters) = (if is_nested { record::NESTED } else { 0 }, thread.counters());
    let mut start = thread.now();
    if start.saturating_sub(thread.reading.get()[0]) > CPU_STEP {
        let cpu = clock(THREAD_CPU);
        let before = core::mem::replace(&mut start, thread.now());
        thread.reading.set([start, cpu]);
        thread.overhead.set(thread.overhead.get() + start.saturating_sub(before));
    }
    frame.write(Frame { start, cpu: thread.cpu(start), flags, process, counters });
    if !is_nested {
        thread.outermost.set((frame.as_ptr() as usize, start));
    }
    real
}

/// Records a call.
///
/// # Safety
///
/// `frame` must have been through [`enter`], and `count` words must follow it.
pub unsafe extern "C" fn leave(slot: &Slot, frame: *const Frame, count: usize) {
    let thread = &system::thread().record;
    let end = thread.now();
    // SAFETY: the caller's promise.
    let (frame, captures) = unsafe { (&*frame, core::slice::from_raw_parts(frame.add(1).cast::<u64>(), count)) };
    let counters = thread.counters();
    if end.saturating_sub(thread.reading.get()[0]) > CPU_STEP {
        thread.reading.set([end, clock(THREAD_CPU)]);
    }
    if frame.flags & record::NESTED == 0 {
        thread.outermost.set((0, 0));
    }
    // A call that forks returns twice, and counts in the parent.
    if frame.process != system::process().token() {
        return;
    }
    let Some(ring) = thread.ring.get().filter(|_| !thread.is_writing.replace(true)) else {
        board().map(|board| board.lost.fetch_add(1, Relaxed));
        return;
    };
    compiler_fence(SeqCst);
    let (head, size) = (ring.state.head.load(Relaxed), (record::WORDS + ring.counter_count + count) as u64);
    if thread.make_room(ring, head + size) {
        let tag = frame.process >> 32 << 32 | frame.flags | thread.flags.take() | u64::from(slot.symbol.load(Relaxed));
        let (wall, cpu) = (end.saturating_sub(frame.start), thread.cpu(end).saturating_sub(frame.cpu));
        let counted = counters.iter().zip(&frame.counters).map(|(after, &before)| after.saturating_sub(before));
        let mut position = head as usize;
        let mut put = |word| {
            ring.words[position % RING_WORDS].store(word, Relaxed);
            position += 1;
        };
        put(tag);
        put(frame.start);
        put(wall);
        put(cpu.min(wall));
        put(thread.overhead.take());
        counted.take(ring.counter_count).for_each(&mut put);
        captures.iter().copied().for_each(put);
        ring.state.head.store(head + size, Release);
        if (head ^ (head + size)) >= RING_WORDS as u64 / 4 {
            wake(ring.board);
        }
    }
    compiler_fence(SeqCst);
    thread.is_writing.set(false);
}

impl Thread {
    /// An exception or a `longjmp` leaves a call unseen. Then its frame is below `top`, or has been written over.
    fn is_in_call(&self, top: usize) -> bool {
        const NEAR: usize = 1 << 16;
        let (frame, start) = self.outermost.get();
        // SAFETY: so little above our own frame, it is a part of the same stack.
        frame > top && (frame - top > NEAR || unsafe { (frame as *const u64).read_volatile() } == start)
    }

    fn now(&self) -> u64 {
        if self.tick.get() == 0 { clock(MONOTONIC) } else { abi::nanoseconds(abi::time_stamp(), self.tick.get()) }
    }

    fn cpu(&self, now: u64) -> u64 {
        let [wall, cpu] = self.reading.get();
        cpu + now.saturating_sub(wall)
    }

    #[cold]
    #[inline(never)]
    fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        let (before, result) = (self.now(), work());
        self.overhead.set(self.overhead.get() + (self.now().saturating_sub(before)));
        result
    }

    #[inline(always)]
    fn counters(&self) -> [u64; MAX_COUNTERS] {
        let Some(Held { counters: Some(file), counter_count, .. }) = self.ring.get() else { return [0; MAX_COUNTERS] };
        let mut group = [0; 1 + MAX_COUNTERS];
        self.apart(|| system::read(file, group.get_mut(..=counter_count)?));
        let [_, counters @ ..] = group;
        counters
    }

    /// Waits until the ring can take words up to `end`. Fails if nothing reads it any more.
    #[inline(always)]
    fn make_room(&self, ring: Held, end: u64) -> bool {
        let fits = move || end - ring.state.tail.load(Acquire) <= RING_WORDS as u64;
        let wait = move || {
            while !fits() {
                let (reader, pause) = (ring.board.reader.load(Relaxed), [0_u64, 100_000]);
                // SAFETY: signal 0 only asks whether the process exists.
                if reader == 0 || unsafe { system::call(number::KILL, [reader.into(), 0]) } == Err(ESRCH) {
                    self.ring.set(None);
                    return false;
                }
                wake(ring.board);
                // SAFETY: that is a `timespec`.
                _ = unsafe { system::call(number::NANOSLEEP, [pause.as_ptr() as u64]) };
            }
            true
        };
        fits() || self.apart(wait)
    }
}

fn wake(board: &Board) {
    const FUTEX_WAKE: u64 = 1;
    board.bell.fetch_add(1, Release);
    // SAFETY: the futex is mapped.
    _ = unsafe { system::call(number::FUTEX, [board.bell.as_ptr() as u64, FUTEX_WAKE, 1]) };
}

/// A part of the file of rings, which is mapped unless `place` has its address already.
fn map<T>(place: &AtomicU64, offset: usize) -> Option<&'static T> {
    const SHARED: u64 = 1;
    if place.load(Acquire) == 0 {
        let file = File::open(Some(&File::session()?), RINGS.as_bytes(), 2)?;
        let arguments = [0, size_of::<T>() as u64, READ_WRITE, SHARED, file.0, offset as u64];
        // SAFETY: it makes a new mapping.
        place.store(unsafe { system::call(number::MMAP, arguments) }.ok()?, Release);
    }
    // SAFETY: it is never unmapped, and holds only atomics.
    Some(unsafe { &*(place.load(Acquire) as *const T) })
}

fn board() -> Option<&'static Board> {
    let process = &system::process().record;
    let board = (!process.is_detached.load(Relaxed)).then(|| map(&process.board, 0))?;
    process.is_detached.store(board.is_none(), Relaxed);
    board
}

/// Takes the first ring that no living thread has.
#[cold]
fn claim(process: u64) -> Option<Held> {
    let board = board()?;
    // SAFETY: it takes nothing.
    let me = process >> 32 << 32 | unsafe { system::call(number::GETTID, []) }.ok()?;
    let take = |state: &abi::Ring| {
        let owner = state.owner.load(Acquire);
        // SAFETY: signal 0 only asks whether the thread exists.
        let has_ended = || unsafe { system::call(number::TGKILL, [owner >> 32, owner & 0xffff_ffff, 0]) } == Err(ESRCH);
        (owner == 0 || owner == me || has_ended()) && state.owner.compare_exchange(owner, me, AcqRel, Relaxed).is_ok()
    };
    let (index, state) = board.rings.iter().enumerate().find(|(_, state)| take(state))?;
    board.used.fetch_max(index as u32 + 1, Release);
    let mapped = system::process().record.rings.get(index)?;
    let words = map(&mapped.words, RINGS_START + index * size_of::<Words>())?;
    let counter_count = (board.counter_count.load(Relaxed) as usize).min(MAX_COUNTERS);
    let counters = mapped.open_counters(&board.counters[..counter_count]);
    board.uncounted.fetch_add((counters.is_none() && counter_count > 0).into(), Relaxed);
    Some(Held { board, state, words, counter_count, counters })
}

impl Mapped {
    fn open_counters(&self, wanted: &[[AtomicU32; 2]]) -> Option<u64> {
        const CLOSE_ON_EXEC: u64 = 8;
        self.counters
            .iter()
            .filter_map(|file| file.swap(0, Relaxed).checked_sub(1))
            .for_each(|it| drop(File(it.into())));
        let mut leader = None;
        for ([kind, which], place) in wanted.iter().zip(&self.counters) {
            let attributes = abi::counter_attributes(kind.load(Relaxed), which.load(Relaxed));
            let arguments = [attributes.as_ptr() as u64, 0, u64::MAX, leader.unwrap_or(u64::MAX), CLOSE_ON_EXEC];
            // SAFETY: the attributes state their own size.
            let file = File(unsafe { system::call(number::PERF_EVENT_OPEN, arguments) }.ok()?).out_of_the_way().keep();
            place.store(file as u32 + 1, Relaxed);
            leader.get_or_insert(file);
        }
        leader
    }
}

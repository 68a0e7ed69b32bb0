//! A slot and a thunk for each function that was found. The thunk jumps to the slot's entry with the slot in `r10`.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};

use super::{in_plan, record, remote, symbols, system, text};
use crate::abi::{NOTE, SERVE, SLOT_ENTER, SLOT_LEAVE};

const COUNT: usize = 8192;
const THUNK_SIZE: usize = 16;
/// The owner of a slot that belongs to no library.
pub const FOREVER: usize = 1;

#[repr(C)]
pub struct Slot {
    entry: AtomicUsize,
    enter: AtomicUsize,
    leave: AtomicUsize,
    real: AtomicUsize,
    /// The function that chooses the real one, for an `IFUNC`.
    resolver: AtomicUsize,
    /// The library's `link_map`.
    owner: AtomicUsize,
    pub symbol: AtomicU32,
    pub library: AtomicU32,
    is_closed: AtomicBool,
}

const _: () = assert!(offset_of!(Slot, enter) == SLOT_ENTER && offset_of!(Slot, leave) == SLOT_LEAVE);

// SAFETY: zeros are valid for atomics.
static SLOTS: [Slot; COUNT] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    ".pushsection .text.recubin_thunks,\"ax\"",
    ".balign {thunk}",
    ".globl recubin_thunks",
    ".hidden recubin_thunks",
    "recubin_thunks:",
    ".set recubin_offset, 0",
    ".rept {count}",
    "endbr64",
    "lea r10, [rip + {slots} + recubin_offset]",
    "jmp [r10]",
    ".balign {thunk}",
    ".set recubin_offset, recubin_offset + {size}",
    ".endr",
    ".popsection",
    thunk = const THUNK_SIZE,
    count = const COUNT,
    size = const size_of::<Slot>(),
    slots = sym SLOTS,
);

unsafe extern "C" {
    safe static recubin_thunks: u8;
}

fn used() -> impl DoubleEndedIterator<Item = &'static Slot> {
    SLOTS.iter().take(USED.load(Acquire))
}

/// A function as a library defines it.
pub struct Definition {
    pub symbol: u32,
    pub library: u32,
    pub owner: usize,
    pub address: usize,
    pub is_resolver: bool,
}

/// Takes a slot for a function, and gives its thunk.
pub fn claim(Definition { symbol, library, owner, address, is_resolver }: Definition) -> Option<usize> {
    let wanted = symbols().get(symbol as usize)?;
    // Threads may still be in a library that was closed as the process ends, so its slots are the last resort.
    let reuse = || SLOTS.iter().position(|slot| slot.is_closed.swap(false, AcqRel));
    let Some(index) = Some(USED.fetch_add(1, AcqRel)).filter(|&index| index < COUNT).or_else(reuse) else {
        system::warn(&[b"there are too many functions to attach to ", text(wanted.name).to_bytes()]);
        return None;
    };
    let slot = SLOTS.get(index)?;
    let entry = match wanted.action {
        NOTE | SERVE => remote::entry as *const () as usize,
        wrapper => in_plan(wrapper) as usize,
    };
    slot.entry.store(entry, Relaxed);
    slot.enter.store(record::enter as *const () as usize, Relaxed);
    slot.leave.store(record::leave as *const () as usize, Relaxed);
    slot.real.store(if is_resolver { 0 } else { address }, Relaxed);
    slot.resolver.store(if is_resolver { address } else { 0 }, Relaxed);
    slot.symbol.store(symbol, Relaxed);
    slot.library.store(library, Relaxed);
    slot.owner.store(owner, Release);
    Some(slot.thunk())
}

/// Gives up the slots of a library that is being closed.
pub fn release(owner: usize) {
    used().filter(|slot| slot.owner.load(Acquire) == owner).for_each(|slot| slot.is_closed.store(true, Release));
}

/// The slots of a symbol, the newest first.
pub fn find(symbol: u32) -> impl Iterator<Item = &'static Slot> {
    used().rev().filter(move |slot| slot.owner.load(Acquire) != 0 && slot.symbol.load(Relaxed) == symbol)
}

impl Slot {
    pub fn thunk(&self) -> usize {
        let index = (core::ptr::from_ref(self) as usize - SLOTS.as_ptr() as usize) / size_of::<Self>();
        &raw const recubin_thunks as usize + index * THUNK_SIZE
    }

    /// The function that the thunk stands for.
    pub fn real(&self) -> usize {
        if self.real.load(Relaxed) == 0 && self.resolver.load(Relaxed) != 0 {
            // SAFETY: a resolver takes nothing on x86-64, and its library is relocated by the time of a call.
            let resolver =
                unsafe { core::mem::transmute::<usize, extern "C" fn() -> usize>(self.resolver.load(Relaxed)) };
            self.real.store(resolver(), Relaxed);
        }
        self.real.load(Relaxed)
    }
}

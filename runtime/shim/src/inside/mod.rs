//! What runs inside the program. All of it is a border with C, the dynamic loader or the kernel.
//!
//! It allocates nothing from a heap, starts no thread, and installs no handler.
#![allow(unsafe_code)]

pub mod audit;
mod record;
mod remote;
mod slots;
mod system;

use core::ffi::{CStr, c_char};

use crate::abi::{Library, Plan, Symbol};

unsafe extern "C" {
    /// The loader's auditor is a library that recubin generates for the run. It defines this, and needs the shim.
    safe static recubin_plan: Plan;
}

fn in_plan(offset: u32) -> *const u8 {
    (&raw const recubin_plan).cast::<u8>().wrapping_add(offset as usize)
}

fn text(offset: u32) -> &'static CStr {
    // SAFETY: offsets come from the plan, which is never unmapped.
    unsafe { CStr::from_ptr(in_plan(offset).cast::<c_char>()) }
}

fn records<T>([offset, count]: [u32; 2]) -> &'static [T] {
    // SAFETY: the same, and records are aligned there.
    unsafe { core::slice::from_raw_parts(in_plan(offset).cast(), count as usize) }
}

fn libraries() -> &'static [Library] {
    records(recubin_plan.libraries)
}

fn symbols() -> &'static [Symbol] {
    records(recubin_plan.symbols)
}

#[cfg(image)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    system::warn(&[b"internal error in the shim"]);
    system::abort()
}

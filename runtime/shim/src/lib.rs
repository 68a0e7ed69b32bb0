//! The small library that recubin puts into the programs that it attaches to.
//!
//! The dynamic loader takes it as an auditor (`LD_AUDIT`), in a namespace of its own, so the program sees none of its
//! symbols and shares neither heap nor `errno` with it. It points chosen symbols of the program's libraries at thunks,
//! and does as little as it can: the work is done in the recubin process.
//!
//! To Cargo this crate is [`abi`], on which the two sides agree, and [`IMAGE`], which `build.rs` makes of `inside`.
#![no_std]

pub mod abi;
#[cfg(all(any(image, clippy), target_arch = "x86_64"))]
pub mod inside;

/// The shared library. It is empty on a system where attaching does not work.
#[cfg(not(image))]
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

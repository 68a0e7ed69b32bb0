//! Memory without bounds: each page appears when it is first touched, filled from a hash of its address.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use fastrand::Rng;
use recubin_llvm::host::abi::Access;

use super::trial::{REGION_BITS, moderate_float};
use crate::cpu::memory::{Buffers, Extent, Memory};

pub const PAGE_SIZE: usize = 1024;
/// A launch that touches more pages than this is dropped.
const MAX_PAGES: usize = 1 << 14;

#[repr(C, align(256))]
struct Bytes(UnsafeCell<[u8; PAGE_SIZE]>);

struct Page {
    bytes: Box<Bytes>,
    is_written: bool,
    holds_floats: bool,
}

/// A page that a kernel has stored to.
#[derive(Clone, PartialEq)]
pub struct Written {
    pub bytes: [u8; PAGE_SIZE],
    /// Whether any of the stores was of a float.
    pub holds_floats: bool,
}

pub struct Unbounded<'a> {
    variables: &'a Buffers,
    seed: u64,
    pages: Mutex<BTreeMap<u64, Page>>,
}

impl<'a> Unbounded<'a> {
    pub fn new(variables: &'a Buffers, seed: u64) -> Self {
        Self { variables, seed, pages: Mutex::default() }
    }

    pub fn into_written(self) -> BTreeMap<u64, Written> {
        let pages = self.pages.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter();
        let written = |page: Page| Written { bytes: page.bytes.0.into_inner(), holds_floats: page.holds_floats };
        pages.filter(|(_, page)| page.is_written).map(|(start, page)| (start, written(page))).collect()
    }
}

// SAFETY: pages are aligned, boxed, and neither removed nor read until `self` is consumed.
unsafe impl Memory for Unbounded<'_> {
    fn find(&self, address: u64, access: Access) -> Option<Extent> {
        if let Some(variable) =
            self.variables.extent(address).filter(|it| it.start >> REGION_BITS == address >> REGION_BITS)
        {
            return Some(variable);
        }
        let (start, mut pages) =
            (address & !(PAGE_SIZE as u64 - 1), self.pages.lock().unwrap_or_else(PoisonError::into_inner));
        if pages.len() >= MAX_PAGES {
            return None;
        }
        let new = || Page {
            bytes: Box::new(Bytes(initial(self.seed, start).into())),
            is_written: false,
            holds_floats: false,
        };
        let page = pages.entry(start).or_insert_with(new);
        page.is_written |= access.writes;
        page.holds_floats |= access.holds_floats;
        Some(Extent { start, size: PAGE_SIZE as u64, host: page.bytes.0.get().cast() })
    }
}

/// What a page holds before the launch. The pages behind one pointer hold one kind of data.
pub fn initial(seed: u64, start: u64) -> [u8; PAGE_SIZE] {
    const EDGES: [u32; 10] = [0, 1, 0xff, 0x7fff, 0xffff, 0x7f80_0000, 0x7fff_ffff, 0x8000_0000, 0xbf80_0000, u32::MAX];
    let kind =
        Rng::with_seed(seed ^ (start.wrapping_add(1 << (REGION_BITS - 1)) >> REGION_BITS).rotate_left(40)).u32(..10);
    let (mut rng, mut page) = (Rng::with_seed(seed ^ start.rotate_left(17)), [0; PAGE_SIZE]);
    for (index, word) in page.as_chunks_mut().0.iter_mut().enumerate() {
        *word = u32::to_le_bytes(match kind {
            0..3 => rng.u32(..),
            3..6 => moderate_float(&mut rng),
            6 => EDGES[rng.usize(..EDGES.len())],
            7 => rng.u32(..) & 0x0303_0303,
            8 => rng.u32(..32),
            // Pointers, or wide sizes.
            _ => [rng.u32(..16) << 16, rng.u32(1..4)][index % 2],
        });
    }
    page
}

//! The buffers that exist, and the bytes that have been written.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::event::{Buffer, Note};

/// How far from a buffer an address is still described by it.
const NEARBY: u64 = 1 << 19;
const PAGE: u64 = 4096;

/// By address.
#[derive(Default)]
pub struct Buffers(pub BTreeMap<u64, Buffer>);

impl Buffers {
    pub fn follow(&mut self, note: &Note) {
        match note {
            Note::Allocated(buffer) => _ = self.0.insert(buffer.address, buffer.clone()),
            Note::Freed(address) => _ = self.0.remove(address),
            _ => {}
        }
    }

    pub fn holding(&self, address: u64) -> Option<&Buffer> {
        self.0.range(..=address).next_back().map(|(_, buffer)| buffer).filter(|buffer| address < buffer.end())
    }

    pub fn nearest(&self, address: u64) -> Option<&Buffer> {
        let around = self.0.range(..=address).next_back().into_iter().chain(self.0.range(address..).next());
        let distance =
            |buffer: &Buffer| address.saturating_sub(buffer.end()).max(buffer.address.saturating_sub(address));
        let near = around.map(|(_, buffer)| buffer).filter(|buffer| distance(buffer) < NEARBY);
        self.holding(address).or_else(|| near.min_by_key(|buffer| distance(buffer)))
    }
}

/// A set of bytes.
#[derive(Default)]
pub struct Bytes {
    /// By page: a bit for each of its bytes, or `None` if it has them all.
    pages: FxHashMap<u64, Option<Box<[u64; PAGE as usize / 64]>>>,
}

/// The parts of a range that each lie within one `unit`.
fn parts(start: u64, size: u64, unit: u64) -> impl Iterator<Item = (u64, u64)> {
    let end = start.saturating_add(size);
    let part = move |at: u64| (at < end).then(|| (at, (unit - at % unit).min(end - at)));
    std::iter::successors(part(start), move |&(at, size)| part(at + size))
}

/// A bit for each of `size` bytes, from 1 to 64.
#[inline]
pub fn bits(size: u64) -> u64 {
    u64::MAX >> (64 - size)
}

impl Bytes {
    /// A bit for each byte from `address` to the next multiple of 64.
    #[inline]
    pub fn from(&self, address: u64) -> u64 {
        let word =
            |page: &Option<Box<[u64; 64]>>| page.as_ref().map_or(u64::MAX, |it| it[(address % PAGE / 64) as usize]);
        self.pages.get(&(address / PAGE)).map_or(0, word) >> (address % 64)
    }

    /// Takes in those of `size` bytes that `present` has, and takes the others out. They lie within 64 aligned bytes.
    #[inline]
    pub fn put(&mut self, address: u64, size: u64, present: u64) {
        let page = self.pages.entry(address / PAGE).or_insert_with(|| Some(Box::new([0; 64])));
        if page.is_some() || !present & bits(size) != 0 {
            let word = &mut page.get_or_insert_with(|| Box::new([u64::MAX; 64]))[(address % PAGE / 64) as usize];
            *word ^= (*word ^ present << (address % 64)) & bits(size) << (address % 64);
        }
    }

    pub fn fill(&mut self, start: u64, size: u64, is_present: bool) {
        for (address, size) in parts(start, size, PAGE) {
            match (size, is_present) {
                (PAGE, true) => _ = self.pages.insert(address / PAGE, None),
                (PAGE, false) => _ = self.pages.remove(&(address / PAGE)),
                _ => parts(address, size, 64)
                    .for_each(|(at, size)| self.put(at, size, 0_u64.wrapping_sub(is_present.into()))),
            }
        }
    }

    pub fn copy(&mut self, to: u64, from: u64, size: u64) {
        for (source, size) in parts(from, size, PAGE) {
            let moved = |address: u64| address.wrapping_sub(from).wrapping_add(to);
            match self.pages.get(&(source / PAGE)) {
                Some(Some(_)) => {
                    for (target, size) in parts(source, size, 64).flat_map(|(at, size)| parts(moved(at), size, 64)) {
                        self.put(target, size, self.from(target.wrapping_sub(to).wrapping_add(from)));
                    }
                }
                whole => self.fill(moved(source), size, whole.is_some()),
            }
        }
    }
}

//! The accesses to each place that a later one may race with.
//!
//! A place keeps its last plain write, its last atomic or volatile write, and two reads that are as far apart as any.
//! So every race that is reported is one, and a place with races between many threads shows some of them.

use recubin_probe::marks::{Direction, Scope};
use rustc_hash::FxHashMap;

use crate::memory::{Bytes, bits};
use crate::order::{Clocks, Order, Stamp};

const PAGE: u64 = 1024;

const WRITE: usize = 0;
const STRONG_WRITE: usize = 1;
const READS: [usize; 2] = [2, 3];

/// What decides whether two accesses conflict.
#[derive(Clone, Copy)]
pub struct Manner {
    pub direction: Direction,
    /// That of an atomic or volatile access.
    pub scope: Option<Scope>,
}

/// An access to check.
pub struct Visit<'a> {
    pub order: &'a mut Order,
    pub clocks: &'a Clocks,
    pub stamp: Stamp,
    pub manner: Manner,
    /// The scope of each site.
    pub scopes: &'a [Option<Scope>],
}

/// A bit for each byte of a page.
type Bits = [u64; PAGE as usize / 64];

pub struct Page {
    number: u64,
    has_bytes: bool,
    /// Each has a stamp for each word, or for each byte once the page has seen a narrower access. It is empty until used.
    planes: [Box<[Stamp]>; 4],
    written: Bits,
    /// The bytes that two blocks have read and none has written. See [`Page::is_crowded`].
    crowded: Bits,
}

#[derive(Default)]
pub struct Shadow {
    pages: Vec<Page>,
    indices: FxHashMap<u64, usize>,
}

/// The bits from `address` to the next multiple of 64.
#[inline]
fn from(bits: &Bits, address: u64) -> u64 {
    bits[(address % PAGE / 64) as usize] >> (address % 64)
}

/// The word that has the bits of an aligned access, and those bits.
#[inline]
fn within(all: &mut Bits, address: u64, size: u64) -> (&mut u64, u64) {
    (&mut all[(address % PAGE / 64) as usize], bits(size) << (address % 64))
}

impl Page {
    /// A bit for each byte that has been written, from `address` to the next multiple of 64.
    #[inline]
    pub fn written(&self, address: u64) -> u64 {
        from(&self.written, address)
    }

    #[inline]
    pub fn write(&mut self, address: u64, size: u64) {
        let (word, bits) = within(&mut self.written, address, size);
        *word |= bits;
        *within(&mut self.crowded, address, size).0 &= !bits;
    }

    /// Whether another read can change no finding. Where nothing orders blocks, any write races with one of the two reads
    /// that are kept.
    #[inline]
    pub fn is_crowded(&self, address: u64, size: u64) -> bool {
        !from(&self.crowded, address) & bits(size) == 0
    }

    /// Notes that, if it holds after a read of bytes that were written before the launch.
    #[inline]
    pub fn find_crowd(&mut self, address: u64, size: u64, order: &Order) {
        let mut cells = self.cells(address, size);
        let is_crowded = |cell| {
            let block = |plane| self.get(plane, cell).map(|read| order.block_of(read));
            block(READS[1]).is_some_and(|second| block(READS[0]) != Some(second))
                && self.get(WRITE, cell).or(self.get(STRONG_WRITE, cell)).is_none()
        };
        if cells.all(is_crowded) {
            let (word, bits) = within(&mut self.crowded, address, size);
            *word |= bits;
        }
    }

    /// Enters an access. Adds to `races` each earlier one that it races with, and whether that wrote.
    #[inline(always)]
    pub fn visit(&mut self, address: u64, size: u64, visit: &mut Visit<'_>, races: &mut Vec<(Stamp, bool)>) {
        let Manner { direction, scope } = visit.manner;
        for cell in self.cells(address, size) {
            for plane in 0..if direction == Direction::Load { READS[0] } else { 4 } {
                if let Some(earlier) = self.get(plane, cell)
                    && !visit.order.is_plainly_before(earlier, visit.clocks, visit.stamp.thread())
                {
                    visit.try_race(earlier, plane < READS[0], races);
                }
            }
            match direction {
                Direction::Load => visit.keep_read(self, cell),
                _ => self.set(if scope.is_some() { STRONG_WRITE } else { WRITE }, cell, visit.stamp),
            }
        }
    }

    pub fn last_writes(&self, address: u64) -> [Option<Stamp>; 2] {
        [WRITE, STRONG_WRITE].map(|plane| self.get(plane, (address % PAGE) as usize >> self.shift()))
    }

    #[inline]
    fn get(&self, plane: usize, cell: usize) -> Option<Stamp> {
        self.planes[plane].get(cell).copied().filter(|&stamp| stamp != Stamp::default())
    }

    #[inline]
    fn set(&mut self, plane: usize, cell: usize, stamp: Stamp) {
        if self.planes[plane].is_empty() {
            self.add_plane(plane);
        }
        self.planes[plane][cell] = stamp;
    }

    #[cold]
    fn add_plane(&mut self, plane: usize) {
        self.planes[plane] = vec![Stamp::default(); PAGE as usize >> self.shift()].into();
    }

    #[inline]
    fn shift(&self) -> u32 {
        if self.has_bytes { 0 } else { 2 }
    }

    /// The cells of an aligned access.
    #[inline]
    fn cells(&mut self, address: u64, size: u64) -> std::ops::Range<usize> {
        if size < 4 && !self.has_bytes {
            self.split_words();
        }
        (address % PAGE) as usize >> self.shift()..(address % PAGE + size).min(PAGE) as usize >> self.shift()
    }

    #[cold]
    fn split_words(&mut self) {
        self.planes.iter_mut().for_each(|plane| *plane = plane.iter().flat_map(|&stamp| [stamp; 4]).collect());
        self.has_bytes = true;
    }
}

impl Visit<'_> {
    /// Adds to `races` an access that the block's own waits do not put first, unless something else excuses it.
    #[inline(always)]
    fn try_race(&mut self, earlier: Stamp, wrote: bool, races: &mut Vec<(Stamp, bool)>) {
        let are_strong = self.manner.scope.zip(self.scopes[earlier.site() as usize]).is_some_and(|scopes| {
            scopes == (Scope::Device, Scope::Device) || self.order.block_of(earlier) == self.clocks.block
        });
        if !are_strong
            && !self.order.is_handed_on(earlier, self.clocks, self.stamp.thread())
            && !races.contains(&(earlier, wrote))
        {
            races.push((earlier, wrote));
        }
    }

    #[inline(always)]
    fn keep_read(&self, page: &mut Page, cell: usize) {
        let is_stale = |read: &Stamp| self.order.is_plainly_before(*read, self.clocks, self.stamp.thread());
        let Some(first) = page.get(READS[0], cell).filter(|read| !is_stale(read)) else {
            return page.set(READS[0], cell, self.stamp);
        };
        let distance = |read: Stamp| {
            (self.order.block_of(read) != self.order.block_of(first), (read.thread() ^ first.thread()) >= 32)
        };
        if page.get(READS[1], cell).is_none_or(|second| is_stale(&second) || distance(self.stamp) >= distance(second)) {
            page.set(READS[1], cell, self.stamp);
        }
    }
}

impl Shadow {
    /// The page of `address`. `hint` is kept by the caller, and spares the search while that is the same page. A new one
    /// starts with the bytes that `written` has.
    #[inline]
    pub fn page(&mut self, address: u64, hint: &mut usize, written: Option<&Bytes>) -> &mut Page {
        if self.pages.get(*hint).is_none_or(|page| page.number != address / PAGE) {
            *hint = self.search(address / PAGE, written);
        }
        &mut self.pages[*hint]
    }

    fn search(&mut self, number: u64, written: Option<&Bytes>) -> usize {
        *self.indices.entry(number).or_insert_with(|| {
            let written = std::array::from_fn(|word| written.map_or(0, |it| it.from(number * PAGE + 64 * word as u64)));
            let (planes, has_bytes, crowded) = Default::default();
            self.pages.push(Page { number, planes, has_bytes, written, crowded });
            self.pages.len() - 1
        })
    }

    /// An atomic or volatile read has seen the last such write, which from now on races with nothing, unless it is the
    /// reader's `own`.
    pub fn settle(&mut self, address: u64, size: u64, own: impl Fn(Stamp) -> bool) {
        let Some(page) = self.indices.get(&(address / PAGE)).map(|&index| &mut self.pages[index]) else { return };
        for cell in page.cells(address, size) {
            if page.get(STRONG_WRITE, cell).is_some_and(|write| !own(write)) {
                page.set(STRONG_WRITE, cell, Stamp::default());
            }
        }
    }

    /// Gives `written` the bytes that have been written since their pages started.
    pub fn hand_back(&self, written: &mut Bytes) {
        for page in &self.pages {
            for (address, &word) in (0..PAGE).step_by(64).map(|offset| page.number * PAGE + offset).zip(&page.written) {
                if written.from(address) != word {
                    written.put(address, 64, word);
                }
            }
        }
    }
}

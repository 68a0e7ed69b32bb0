//! The accesses to each place that a later one may race with.
//!
//! A place keeps its last plain write, its last atomic or volatile write, and two reads that are as far apart as any.
//! So every race that is reported is one, and a place with races between many threads shows some of them.

use recubin_probe::marks::{Direction, Scope};
use rustc_hash::FxHashMap;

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

/// Each plane has a stamp for each word, or for each byte once the page has seen a narrower access. It is empty until used.
#[derive(Default)]
struct Page {
    planes: [Box<[Stamp]>; 4],
    has_bytes: bool,
}

#[derive(Default)]
pub struct Shadow {
    pages: FxHashMap<u64, Page>,
}

impl Page {
    #[inline]
    fn get(&self, plane: usize, cell: usize) -> Option<Stamp> {
        self.planes[plane].get(cell).copied().filter(|&stamp| stamp != Stamp::default())
    }

    #[inline]
    fn set(&mut self, plane: usize, cell: usize, stamp: Stamp) {
        if self.planes[plane].is_empty() {
            self.planes[plane] = vec![Stamp::default(); PAGE as usize >> self.shift()].into();
        }
        self.planes[plane][cell] = stamp;
    }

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
    #[inline(always)]
    fn races(&mut self, earlier: Stamp) -> bool {
        let thread = self.stamp.thread();
        !self.order.is_plainly_before(earlier, self.clocks, thread)
            && !self.manner.scope.zip(self.scopes[earlier.site() as usize]).is_some_and(|scopes| {
                scopes == (Scope::Device, Scope::Device) || self.order.block_of(earlier) == self.clocks.block
            })
            && !self.order.is_handed_on(earlier, self.clocks, thread)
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
    /// Enters an access, and calls `race` with each earlier one that it races with and whether that wrote.
    #[inline]
    pub fn visit(&mut self, address: u64, size: u64, visit: &mut Visit<'_>, mut race: impl FnMut(Stamp, bool)) {
        let (page, mut reported) = (self.pages.entry(address / PAGE).or_default(), [Stamp::default(); 4]);
        let Manner { direction, scope } = visit.manner;
        let planes = if direction == Direction::Load { READS[0] } else { 4 };
        for cell in page.cells(address, size) {
            for (plane, reported) in reported[..planes].iter_mut().enumerate() {
                if let Some(earlier) = page.get(plane, cell).filter(|&it| it != *reported && visit.races(it)) {
                    *reported = earlier;
                    race(earlier, plane < READS[0]);
                }
            }
            match direction {
                Direction::Load => visit.keep_read(page, cell),
                _ => page.set(if scope.is_some() { STRONG_WRITE } else { WRITE }, cell, visit.stamp),
            }
        }
    }

    /// An atomic or volatile read has seen the last such write, which from now on races with nothing, unless it is the
    /// reader's `own`.
    pub fn settle(&mut self, address: u64, size: u64, own: impl Fn(Stamp) -> bool) {
        let Some(page) = self.pages.get_mut(&(address / PAGE)) else { return };
        for cell in page.cells(address, size) {
            if page.get(STRONG_WRITE, cell).is_some_and(|write| !own(write)) {
                page.set(STRONG_WRITE, cell, Stamp::default());
            }
        }
    }

    pub fn last_writes(&self, address: u64) -> [Option<Stamp>; 2] {
        let page = self.pages.get(&(address / PAGE));
        [WRITE, STRONG_WRITE]
            .map(|plane| page.and_then(|page| page.get(plane, (address % PAGE) as usize >> page.shift())))
    }
}

//! What a block's probes leave for the [`Host`]: messages and tallies. A border with compiled code, which writes both.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use recubin_llvm::host::abi::OUTBOX_MESSAGES;

use super::grid::Grid;
use crate::{Host, Message};

/// A word for each lane of a warp.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Warp([u32; 32]);

pub struct Notes<'a> {
    grid: &'a Grid<'a>,
    /// The first entry holds the number of messages, and then the answer to an interrupt.
    outbox: Box<[UnsafeCell<Message>]>,
    cells: Vec<Warp>,
    totals: Vec<[u64; 2]>,
    /// How many blocks are in the totals.
    blocks: u64,
}

impl<'a> Notes<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Self {
        let (tallies, warps) = (&grid.layout.tallies, grid.launch.threads().div_ceil(32));
        Self {
            grid,
            outbox: (0..=if grid.layout.sends { OUTBOX_MESSAGES } else { 0 }).map(|_| UnsafeCell::default()).collect(),
            cells: vec![Warp([0; 32]); warps * (tallies.narrow.len() + 2 * tallies.wide.len())],
            totals: vec![[0; 2]; tallies.narrow.len() + tallies.wide.len()],
            blocks: 0,
        }
    }

    /// The outbox and the tallies, for compiled code.
    pub fn pointers(&mut self) -> (*mut u64, *mut u32) {
        (UnsafeCell::raw_get(self.outbox.as_ptr()).cast(), self.cells.as_mut_ptr().cast())
    }

    fn host(&self) -> &dyn Host {
        self.grid.settings.host.unwrap_or(&())
    }

    /// Empties the outbox. With `asks`, its last message waits for an answer.
    pub fn deliver(&self, asks: bool) {
        // SAFETY: the only code that writes the outbox has returned, or is waiting for us.
        let outbox =
            unsafe { std::slice::from_raw_parts_mut(UnsafeCell::raw_get(self.outbox.as_ptr()), self.outbox.len()) };
        let count = std::mem::take(&mut outbox[0][0]) as usize;
        if count > usize::from(asks) {
            self.host().receive(&outbox[1..=count - usize::from(asks)]);
        }
        if asks {
            outbox[0][1] = self.host().answer(outbox[count]);
        }
    }

    /// What each lane of a warp has in the tally at `place`.
    fn lanes(&self, place: usize, warp: usize) -> [u64; 32] {
        let (narrow, warps) = (self.grid.layout.tallies.narrow.len(), self.grid.launch.threads().div_ceil(32));
        let Some(wide) = place.checked_sub(narrow) else { return self.cells[place * warps + warp].0.map(u64::from) };
        let halves = &self.cells[(narrow + 2 * wide) * warps + 2 * warp..];
        let word = |index: usize| u64::from(halves[index / 32].0[index % 32]);
        std::array::from_fn(|lane| word(2 * lane) | word(2 * lane + 1) << 32)
    }

    /// Takes the tallies of a block that has ended into the totals.
    pub fn fold(&mut self) {
        self.blocks += 1;
        let Some(fold) = self.grid.code.fold else { return };
        let (tallies, warps) = (&self.grid.layout.tallies, self.grid.launch.threads().div_ceil(32));
        for &[place, by] in &tallies.parted {
            let more = (0..warps).map(|warp| further_groups(self.lanes(place, warp), self.lanes(by, warp)));
            self.totals[place][1] += more.sum::<u64>();
        }
        // SAFETY: the cells and the totals have the sizes that these numbers ask for.
        unsafe {
            fold(
                self.cells.as_mut_ptr().cast(),
                self.totals.as_mut_ptr(),
                warps,
                tallies.narrow.len(),
                tallies.wide.len(),
            );
        }
    }
}

/// The sum of the greatest amount for each key, less the greatest of all.
fn further_groups(amounts: [u64; 32], keys: [u64; 32]) -> u64 {
    let (mut groups, mut count) = ([(0, 0); 32], 0);
    for (amount, key) in amounts.into_iter().zip(keys) {
        let group = groups[..count].iter().position(|group| group.0 == key).unwrap_or(count);
        (groups[group], count) = ((key, amount.max(groups[group].1)), count.max(group + 1));
    }
    let greatest = groups[..count].iter().map(|group| group.1);
    greatest.clone().sum::<u64>() - greatest.max().unwrap_or(0)
}

impl Drop for Notes<'_> {
    fn drop(&mut self) {
        let (tallies, threads) = (&self.grid.layout.tallies, self.grid.launch.threads() as u64);
        for &index in &tallies.certain {
            self.host().tally(index, self.blocks * threads, self.blocks * threads.div_ceil(32));
        }
        for (&index, &[sum, by_warp]) in tallies.narrow.iter().chain(&tallies.wide).zip(&self.totals) {
            self.host().tally(index, sum, by_warp);
        }
    }
}

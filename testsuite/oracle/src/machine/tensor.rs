//! Runs the operations of tensor cores, and asynchronous copies.
//!
//! A copy reads when it starts. It writes as late as PTX allows under the forward order, at once under the reverse
//! order, and either way under a seeded one, so that a wait that is missing or too weak shows.

use super::access::{Surroundings, address_of};
use super::block::{Block, lanes};
use super::{Fault, FaultKind, Machine, Order};
use crate::program::Access;
use crate::program::tensor::{Kind, Tensor};

/// The copies of one thread that have yet to write.
#[derive(Default)]
pub struct Copies {
    /// How many groups it has closed, which is the number of the open one.
    groups: u64,
    pending: Vec<Pending>,
}

struct Pending {
    group: u64,
    to: Place,
    bytes: Vec<u8>,
}

/// An access, and its address.
type Place = (Access, u64);

impl Machine<'_> {
    /// The lanes of `group` have come to `tensor`.
    pub(super) fn meet_at(&mut self, block: &mut Block, warp: usize, group: u32, tensor: &Tensor) -> Result<(), Fault> {
        let first = warp * 32;
        if !tensor.kind.is_aligned() {
            return lanes(group).try_for_each(|lane| {
                self.alone(block, first + lane, tensor).map_err(|kind| self.fault(block, first + lane, kind))?;
                self.resume(&mut block.threads[first + lane], block.id);
                Ok(())
            });
        }
        let (pc, state) = (block.threads[first + group.trailing_zeros() as usize].pc, &mut block.warps[warp]);
        state.ready &= !group;
        state.at_collective |= group;
        if state.at_collective == u32::MAX && block.threads[first..first + 32].iter().all(|thread| thread.pc == pc) {
            (state.at_collective, state.ready) = (0, u32::MAX);
            let results = self.together(block, first, tensor).map_err(|kind| self.fault(block, first, kind))?;
            for (thread, results) in block.threads[first..].iter_mut().zip(results) {
                tensor.results.iter().zip(results).for_each(|(&slot, value)| thread.set(slot, value));
                self.resume(thread, block.id);
            }
        }
        Ok(())
    }

    /// The results of each lane of the warp that starts with thread `first`.
    fn together(&mut self, block: &mut Block, first: usize, tensor: &Tensor) -> Result<Vec<Vec<u64>>, FaultKind> {
        let of_thread = |thread: &super::thread::Thread| tensor.sources.iter().map(|&slot| thread.get(slot)).collect();
        let sources: Vec<Vec<u64>> = block.threads[first..first + 32].iter().map(of_thread).collect();
        // Lane `l` holds columns `2 * (l % 4)` and the next of row `l / 4`.
        let (moved, transposed) = match tensor.kind {
            Kind::Multiply(ref product) => return Ok(product.compute(&sources, &self.latitude)),
            Kind::Move { row, transposed } => (Some(row), transposed),
            _ => (None, true),
        };
        let mut results = vec![vec![0; tensor.results.len()]; 32];
        for tile in 0..tensor.sources.len().max(tensor.results.len()) {
            for (lane, half) in (0..64).map(|element| (element / 2, element % 2)) {
                let (row, column) = (lane / 4, lane % 4 * 2 + half);
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                let Some(access) = moved else {
                    results[lane][0] |= (sources[row * 4 + column / 2][0] >> (column % 2 * 16) & 0xffff) << (16 * half);
                    continue;
                };
                let (access, start) = place(block, first + 8 * tile + row, access)?;
                let place = (access, start + 2 * column as u64);
                if let Some(word) = sources[lane].get(tile) {
                    self.write_bytes(block, first + lane, place, &word.to_le_bytes()[2 * half..][..2])?;
                } else {
                    let bytes = self.read_bytes(block, first + lane, place, 2)?;
                    results[lane][tile] |= super::memory::read(&bytes) << (16 * half);
                }
            }
        }
        Ok(results)
    }

    fn alone(&mut self, block: &mut Block, thread: usize, tensor: &Tensor) -> Result<(), FaultKind> {
        let number = tensor.sources.first().map_or(0, |&slot| block.threads[thread].get(slot) as u32);
        match tensor.kind {
            Kind::Copy { to, from } => {
                let (to, size) = (place(block, thread, to)?, usize::from(to.count));
                let mut bytes = match number as usize {
                    0 => Vec::new(),
                    present => self.read_bytes(block, thread, place(block, thread, from)?, present.min(size))?,
                };
                bytes.resize(size, 0);
                if !self.delays() {
                    return self.write_bytes(block, thread, to, &bytes);
                }
                let copies = &mut block.threads[thread].copies;
                copies.pending.push(Pending { group: copies.groups, to, bytes });
            }
            Kind::Bulk { to, from } => {
                let bytes = self.read_bytes(block, thread, place(block, thread, from)?, number as usize)?;
                self.write_bytes(block, thread, place(block, thread, to)?, &bytes)?;
            }
            Kind::Commit => block.threads[thread].copies.groups += 1,
            _ => {
                let copies = &mut block.threads[thread].copies;
                let count = copies.pending.partition_point(|copy| copy.group + u64::from(number) < copies.groups);
                for copy in copies.pending.drain(..count).collect::<Vec<_>>() {
                    self.write_bytes(block, thread, copy.to, &copy.bytes)?;
                }
            }
        }
        Ok(())
    }

    fn delays(&mut self) -> bool {
        match self.schedule.order() {
            Order::Forward => true,
            Order::Reverse => false,
            Order::Seeded(_) => self.rng.one_in(2),
        }
    }

    fn read_bytes(
        &mut self,
        block: &mut Block,
        thread: usize,
        from: Place,
        count: usize,
    ) -> Result<Vec<u8>, FaultKind> {
        let (pc, mut around) = surroundings(block, thread);
        (0..count).map(|index| Ok(self.load(&mut around, (pc, &from.0), from.1, index)? as u8)).collect()
    }

    fn write_bytes(&mut self, block: &mut Block, thread: usize, to: Place, bytes: &[u8]) -> Result<(), FaultKind> {
        let (pc, mut around) = surroundings(block, thread);
        let mut bytes = bytes.iter().enumerate();
        bytes.try_for_each(|(index, &byte)| self.store(&mut around, (pc, &to.0), to.1, index, byte.into()))
    }
}

fn place(block: &Block, thread: usize, access: Access) -> Result<Place, FaultKind> {
    let base = [block.threads[thread].get(access.base)];
    Ok((access, address_of(&Access { base: 0, ..access }, &base)?))
}

fn surroundings(block: &mut Block, thread: usize) -> (usize, Surroundings<'_>) {
    let around = Surroundings { shared: &mut block.shared, local: &mut [], block: block.id, thread: thread as u32 };
    (block.threads[thread].pc as usize, around)
}

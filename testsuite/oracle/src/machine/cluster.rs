//! Gives a block the shared memory of its cluster for its turn, as `program::cluster` lays it out.

use rustc_hash::FxHashMap;

use super::block::Block;
use super::{Fault, Machine};
use crate::program::cluster::PART;

/// The memory of each cluster, by its index.
pub type Clusters = FxHashMap<[u32; 3], Vec<u8>>;

impl Machine<'_> {
    /// Only a kernel that says how large its clusters are has any.
    pub(super) fn cluster_size(&self) -> [u32; 3] {
        self.program.cluster_size.unwrap_or([1; 3])
    }

    pub(super) fn rank(&self, block: [u32; 3]) -> u32 {
        block.into_iter().zip(self.cluster_size()).rev().fold(0, |rank, (index, size)| rank * size + index % size)
    }

    /// As [`Self::run_block`], for a block of a cluster.
    pub(super) fn run_in_cluster(&mut self, block: &mut Block, clusters: &mut Clusters) -> Result<bool, Fault> {
        let (size, part, own) = (self.cluster_size(), PART as usize, block.shared.len());
        let (blocks, place) = (size.iter().product::<u32>() as usize, (1 + self.rank(block.id) as usize) * part);
        let memory = clusters.entry([0, 1, 2].map(|axis| block.id[axis] / size[axis])).or_insert_with(|| {
            let mut memory = Vec::new();
            self.pad_with_junk(&mut memory, (1 + blocks) * part);
            memory.extend([0; 8]);
            memory
        });
        memory.copy_within(place..place + own, 0);
        std::mem::swap(&mut block.shared, memory);
        let outcome = self.run_block(block);
        std::mem::swap(&mut block.shared, memory);
        memory.copy_within(..own, place);
        outcome
    }
}

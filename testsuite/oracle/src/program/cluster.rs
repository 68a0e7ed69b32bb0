//! Lowers what the blocks of a cluster do together, to accesses that the machine knows.
//!
//! While a block of a cluster runs, its shared memory is followed by that of the whole cluster: a part for each rank,
//! and one more that holds the number of arrivals at the cluster's barrier.

use super::builder::Builder;
use super::{Access, Op, SINK, Special, ZERO};
use crate::semantics::{Opcode, Width, eval};
use crate::syntax::{Operand, Space};

/// The size of each of those parts.
pub const PART: u64 = 1 << 18;

impl<'a> Builder<'a> {
    /// `mapa`, on a generic address in the block's own shared memory.
    pub fn map_address(&mut self, result: &Operand<'a>, sources: &[Operand<'a>]) -> Option<()> {
        let (result, own) = (self.result(result)?, self.special(Special::ClusterRank));
        let [address, rank] = self.sources(sources, None)?[..] else { return None };
        let eval = eval!(|address, rank, own| match u64::from(rank as u32) {
            rank if rank == own => address,
            rank => address.wrapping_add((1 + rank) * PART),
        });
        self.compute(eval, result, &[address, rank, own]);
        Some(())
    }

    /// `barrier.cluster`, for all threads that the cluster started with.
    pub fn cluster_barrier(&mut self, opcode: &mut Opcode) -> Option<()> {
        opcode.ignore(|it| ["aligned", "release", "acquire", "relaxed"].contains(&it));
        let (blocks, goal) = (self.special(Special::ClusterBlocks), self.arrivals_awaited);
        let base = self.computed(eval!(|blocks| (1 + blocks) * PART), &[blocks]);
        let access = Access { space: Space::Shared, base, offset: 0, size: 8, count: 1, polls: true };
        if opcode.take("arrive") {
            let [x, y, z] = [0, 1, 2].map(|axis| self.special(Special::BlockSize(axis)));
            let all = self.computed(eval!(|_; x, y, z, blocks| x * y * z * blocks), &[x, y, z, blocks]);
            self.emit(Op::Atomic { access, eval: eval!(|count| count + 1), result: goal, sources: [ZERO; 2] });
            self.compute(eval!(|count, all| (count / all + 1) * all), goal, &[goal, all]);
            return Some(());
        }
        let (count, again) = (self.computed(eval!(|_| 0), &[]), self.next_operation());
        self.emit(Op::Load { access, width: Width::new(64, false), results: [count, SINK, SINK, SINK] });
        let index = self.computed(eval!(|count, goal| (count >= goal).into()), &[count, goal]);
        self.emit(Op::Switch { index, targets: vec![again, self.next_operation() + 1] });
        opcode.take("wait").then_some(())
    }
}

//! Clusters of blocks, from Hopper on.
//!
//! A shared address has the rank of its block in its top byte. `LDS` and its kin stay in their own block, and generic
//! accesses go to the block that the address names.

use recubin_ir::{Axis, ClusterBarrier, ClusterFact, FloatMode, Op, Overlap, Rounding, Sign, Special, Type, Value};
use recubin_sass::{Instruction, Opcode, OperandKind};

use super::{Machine, Result};
use crate::generation::{Generation, Slot, WINDOW_SIZE};

/// Whether `instruction` shows that its kernel cares about clusters. Any other kernel is taken to have rank 0, since
/// all read their rank to form shared addresses.
pub fn is_about_clusters(generation: &Generation, instruction: &Instruction) -> bool {
    let is_fact = |kind| match kind {
        OperandKind::Constant { bank: 0, offset, .. } if (offset as u32) < generation.parameter_base => {
            matches!(generation.slot(offset as u32), Some(Slot::Special(Special::Cluster(_)) | Slot::ClusterScale(_)))
        }
        _ => false,
    };
    instruction.opcode == Opcode::UCGABAR_ARV || instruction.operands.iter().any(|operand| is_fact(operand.kind))
}

impl Machine<'_> {
    fn cluster_fact(&mut self, fact: ClusterFact) -> Value {
        self.make(Op::Special(Special::Cluster(fact)), Type::I32, &[])
    }

    pub(super) fn rank(&mut self) -> Value {
        if self.program.has_clusters { self.cluster_fact(ClusterFact::Rank) } else { self.i32(0) }
    }

    /// The bits of the float by which code multiplies a block's index, and then truncates, to get its cluster's.
    pub(super) fn cluster_scale(&mut self, axis: Axis) -> Value {
        let (size, one) = (self.cluster_fact(ClusterFact::Size(axis)), self.f32(1.0));
        let size = self.make(Op::FromInteger(Sign::Unsigned, Rounding::Nearest), Type::F32, &[size]);
        let scale = self.apply(Op::FDiv(FloatMode { rounding: Rounding::Up, flush: false }), &[one, size]);
        self.bitcast(scale, Type::I32)
    }

    /// The shared `address` less the block's own rank. It may be a little below zero until an offset is added.
    pub(super) fn within_block(&mut self, address: Value) -> Value {
        let rank = self.rank();
        let start = self.shl_imm(rank, WINDOW_SIZE.ilog2());
        self.sub(address, start)
    }

    /// The place of the generic `pointer` to shared memory, in the block that the generic `address` names.
    pub(super) fn in_named_block(&mut self, pointer: Value, address: Value) -> Value {
        if !self.program.has_clusters {
            return pointer;
        }
        let rank = self.named_rank(address);
        self.apply(Op::InBlock, &[pointer, rank])
    }

    /// The rank of the block that the generic `address` of shared memory lies in.
    pub(super) fn named_rank(&mut self, address: Value) -> Value {
        let low = self.low(address);
        self.shr_imm(Sign::Unsigned, low, WINDOW_SIZE.ilog2())
    }
}

/// `UCGABAR_ARV` and `UCGABAR_WAIT`.
pub fn barrier(m: &mut Machine<'_>, half: ClusterBarrier) -> Result {
    m.effect(Op::ClusterBarrier(half), &[]);
    Ok(())
}

/// `ACQBULK` and `PREEXIT`, which are PTX's `griddepcontrol`.
pub fn overlap(m: &mut Machine<'_>, half: Overlap) -> Result {
    m.effect(Op::Overlap(half), &[]);
    Ok(())
}

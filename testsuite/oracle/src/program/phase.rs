//! Lowers `mbarrier` to atomic operations on its word, and bulk copies within a block.
//!
//! PTX leaves the word opaque. Here it has, from bit 0, the bytes that are owed and the arrivals of a phase and those to
//! come, in 21 bits each, and then the parity of the phase.

use super::builder::Builder;
use super::tensor::Kind;
use super::{Access, Op, SINK, Slot, ZERO};
use crate::semantics::{Opcode, Width, eval};
use crate::syntax::Operand;

const FIELD: u64 = (1 << 21) - 1;
const PARITY: u64 = 1 << 63;

/// `word` after so many arrivals, of which so many drop out, and with so many more bytes owed.
fn update(word: u64, arrivals: u64, drops: u64, bytes: u64) -> u64 {
    let [owed, each, pending] = [(0, bytes), (21, drops.wrapping_neg()), (42, arrivals.wrapping_neg())]
        .map(|(offset, change)| (word >> offset).wrapping_add(change) & FIELD);
    let (parity, pending) = if pending | owed == 0 { (!word, each) } else { (word, pending) };
    parity & PARITY | pending << 42 | each << 21 | owed
}

impl<'a> Builder<'a> {
    fn barrier_word(&mut self, opcode: &mut Opcode, address: &Operand<'a>) -> Option<Access> {
        self.address(opcode, address, 8).map(|access| Access { polls: true, ..access })
    }

    /// `mbarrier`
    pub fn phase(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        let at = operands.iter().position(|operand| matches!(operand, Operand::Address(..)))?;
        let result = if at == 0 { SINK } else { self.result(&operands[0])? };
        let (access, one) = (self.barrier_word(opcode, &operands[at])?, self.constant(1));
        let amount = *self.sources(&operands[at + 1..], None)?.first().unwrap_or(&one);
        let names = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "complete_tx", "expect_tx"];
        let name = opcode.take_any(&names)?;
        let (arrivals, bytes) = if opcode.take("expect_tx") { (one, amount) } else { (amount, ZERO) };
        let (eval, sources): (_, [Slot; 2]) = match name {
            "init" => (eval!(|_, count| (count & FIELD) << 42 | (count & FIELD) << 21), [amount, ZERO]),
            "inval" => (eval!(|latitude; _, _, _, _| latitude.junk(0)), [ZERO; 2]),
            "arrive" => (eval!(|word, count, bytes| update(word, count, 0, bytes)), [arrivals, bytes]),
            "arrive_drop" => (eval!(|word, count, bytes| update(word, count, count, bytes)), [arrivals, bytes]),
            "expect_tx" => (eval!(|word, bytes| update(word, 0, 0, bytes)), [amount, ZERO]),
            "complete_tx" => (eval!(|word, bytes| update(word, 0, 0, bytes.wrapping_neg())), [amount, ZERO]),
            _ => {
                let (word, shift) = (self.computed(eval!(|_| 0), &[]), if opcode.take("parity") { 0 } else { 63 });
                self.emit(Op::Load { access, width: Width::new(64, false), results: [word, SINK, SINK, SINK] });
                self.compute(eval!(|word, phase| (word >> 63 ^ phase >> shift) & 1), result, &[word, amount]);
                return Some(());
            }
        };
        self.emit(Op::Atomic { access, eval, result, sources });
        Some(())
    }

    /// `cp.async.mbarrier.arrive`, as if the copies were done just then.
    pub fn arrive_after_copies(&mut self, opcode: &mut Opcode, address: &Operand<'a>) -> Option<()> {
        let (access, arrivals) = (self.barrier_word(opcode, address)?, u64::from(opcode.take("noinc")));
        self.tensor(Kind::Commit, Vec::new(), Vec::new());
        self.tensor(Kind::Wait, vec![ZERO], Vec::new());
        let eval = eval!(|word| update(word, arrivals, 0, 0));
        self.emit(Op::Atomic { access, eval, result: SINK, sources: [ZERO; 2] });
        opcode.take("arrive").then_some(())
    }

    /// `cp.async.bulk`, which is done at once.
    pub fn bulk_copy(&mut self, opcode: &mut Opcode, operands: &[Operand<'a>]) -> Option<()> {
        let [to, from, bytes, rest @ ..] = operands else {
            self.emit(Op::Nothing);
            opcode.take("read");
            return opcode.take_any(&["commit_group", "wait_group"]).map(drop);
        };
        let (to, from) = (self.block_of(opcode, to, 16)?, self.block_of(opcode, from, 16)?);
        let bytes = self.source(bytes, None)?;
        self.tensor(Kind::Bulk { to, from }, vec![bytes], Vec::new());
        if opcode.take("mbarrier::complete_tx::bytes") {
            let access = Access { space: to.space, ..self.barrier_word(opcode, rest.first()?)? };
            let eval = eval!(|word, bytes| update(word, 0, 0, bytes.wrapping_neg()));
            self.emit(Op::Atomic { access, eval, result: SINK, sources: [bytes, ZERO] });
            return Some(());
        }
        opcode.take("bulk_group").then_some(())
    }
}

//! Asynchronous copies from global to shared memory.
//!
//! The hardware counts groups of copies on a scoreboard: `LDGDEPBAR` raises the one that it names until the copies
//! before it are done. Whatever waits on that scoreboard waits for copies.

use recubin_ir::{AsyncCopy, AsyncOp, Op, Space, Type};
use recubin_sass::{Instruction, Modifier, Opcode, OperandKind};

use super::{Machine, Result};
use crate::generation::Window;

/// The scoreboards of a kernel that stand for copies, one bit each.
#[derive(Clone, Copy, Default)]
pub struct Scoreboards {
    groups: u8,
    /// Those that other instructions raise, and those that copies raise without a group.
    others: u8,
    ungrouped: u8,
}

impl Scoreboards {
    pub fn note(&mut self, instruction: &Instruction) {
        let bit = |scoreboard: Option<u8>| scoreboard.map_or(0, |number| 1 << number);
        let (written, read) = (bit(instruction.control.write_barrier), bit(instruction.control.read_barrier));
        self.others |= read;
        match instruction.opcode {
            Opcode::LDGDEPBAR => self.groups |= written,
            Opcode::LDGSTS => self.ungrouped |= written,
            _ => self.others |= written,
        }
    }

    /// Whether the count on the scoreboard `bit` is that of all groups that are under way.
    fn counts_groups(self, bit: u8) -> bool {
        self.groups == bit && (self.others | self.ungrouped) & bit == 0
    }
}

impl Machine<'_> {
    /// Waits until the scoreboards in `mask` are clear, wherever `guard` holds.
    fn drain(&mut self, guard: recubin_ir::Value, mask: u8) {
        let Scoreboards { groups, ungrouped, .. } = self.program.scoreboards;
        if mask & ungrouped != 0 {
            self.effect_if(guard, Op::Async(AsyncOp::Commit), &[]);
        }
        if mask & (groups | ungrouped) != 0 {
            self.effect_if(guard, Op::Async(AsyncOp::Wait(0)), &[]);
        }
    }

    /// What the scheduling fields of `instruction` wait for before it starts, whatever its guard.
    pub(super) fn await_copies(&mut self, instruction: &Instruction) {
        let Scoreboards { groups, ungrouped, .. } = self.program.scoreboards;
        if instruction.control.wait & (groups | ungrouped) != 0 {
            self.origin = instruction.address;
            let always = self.bool(true);
            self.drain(always, instruction.control.wait);
        }
    }
}

/// `LDGSTS [to], [from] [, P]` writes zeros where `P` is false. With `.ZFILL`, the low bits of `from` are no part of
/// the address, but the number of bytes at the end that are zeros.
pub fn copy(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::CONSTANT, Modifier::EF, Modifier::EL, Modifier::LU, Modifier::EU, Modifier::NA]);
    let bytes = m.choose(&[(Modifier::_64, 8), (Modifier::_128, 16)]).unwrap_or(4);
    let prefetch = m.choose(&[(Modifier::LTC64B, 64), (Modifier::LTC128B, 128), (Modifier::LTC256B, 256)]);
    let bypasses = m.has(Modifier::BYPASS) && bytes == 16;
    let (to, mut from) = (m.window_pointer(Window::Shared)?, m.wide_address()?);
    let mut present = m.i32(bytes.into());
    if m.has(Modifier::ZFILL) {
        let (low, mask) = (m.low(from), u64::from(bytes) - 1);
        let missing = m.and_imm(low, mask);
        (from, present) = (m.and_imm(from, !mask), m.sub(present, missing));
    }
    if m.next_is_predicate() {
        let (reads, none) = (m.predicate()?, m.i32(0));
        present = m.select(reads, present, none);
    }
    let args = [to, m.bitcast(from, Type::Ptr(Space::Global)), present];
    let count = if m.constant(present) == Some(bytes.into()) { 2 } else { 3 };
    m.effect(Op::Async(AsyncOp::Copy(AsyncCopy { bytes, bypasses, prefetch })), &args[..count]);
    Ok(())
}

/// `LDGDEPBAR`.
pub fn commit(m: &mut Machine<'_>) -> Result {
    m.effect(Op::Async(AsyncOp::Commit), &[]);
    Ok(())
}

/// `DEPBAR [.LE SBn, count] [, {scoreboards}]`. For anything but copies, the target's own code waits where it must.
pub fn wait(m: &mut Machine<'_>) -> Result {
    use Modifier as M;
    let mut cleared = 0;
    if m.has(Modifier::LE) {
        let (named, count) = (m.bare_operand()?, m.immediate()?);
        let number =
            [M::SB0, M::SB1, M::SB2, M::SB3, M::SB4, M::SB5].iter().position(|&name| named == OperandKind::Word(name));
        let bit = 1 << number.ok_or_else(|| m.unsupported())?;
        if m.program.scoreboards.counts_groups(bit) {
            m.effect(Op::Async(AsyncOp::Wait(count as u8)), &[]);
        } else {
            // To wait for more is never wrong.
            cleared = bit;
        }
    }
    if !m.operands.is_empty() {
        let OperandKind::Scoreboards(listed) = m.bare_operand()? else { return Err(m.unsupported()) };
        cleared |= listed;
    }
    let guard = m.guard();
    m.drain(guard, cleared);
    Ok(())
}

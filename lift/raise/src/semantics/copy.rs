//! Asynchronous copies from global to shared memory.
//!
//! The hardware counts groups of copies on a scoreboard: `LDGDEPBAR` raises the one that it names until the copies
//! before it are done. Whatever waits on that scoreboard waits for copies.

use std::ops::RangeInclusive;

use recubin_ir::{AsyncCopy, AsyncOp, Op, Space, Type, Value};
use recubin_sass::{Instruction, Modifier, Opcode, OperandKind};

use super::{Machine, Result};
use crate::generation::Window;

/// The scoreboards of a kernel that stand for copies, one bit each.
#[derive(Clone, Copy, Default)]
pub struct Scoreboards {
    groups: u8,
    /// Those that copies raise without a group.
    ungrouped: u8,
    /// Those that something else may raise between a group and the `DEPBAR` that counts it.
    disturbed: u8,
}

fn bit(scoreboard: Option<u8>) -> u8 {
    scoreboard.map_or(0, |number| 1 << number)
}

impl Scoreboards {
    pub fn of<'a>(code: impl Iterator<Item = &'a Instruction> + Clone) -> Self {
        let raised_by = |opcode| {
            code.clone().filter(|it| it.opcode == opcode).fold(0, |all, it| all | bit(it.control.write_barrier))
        };
        let Some(span) = pipeline(code.clone()) else { return Self::default() };
        let raised = |it: &Instruction| {
            bit(it.control.read_barrier) | bit(it.control.write_barrier.filter(|_| it.opcode != Opcode::LDGDEPBAR))
        };
        Self {
            groups: raised_by(Opcode::LDGDEPBAR),
            ungrouped: raised_by(Opcode::LDGSTS),
            disturbed: code.clone().filter(|it| span.contains(&it.address)).fold(0, |all, it| all | raised(it)),
        }
    }

    /// Whether the count on the scoreboard `bit` is that of all groups that are under way.
    fn counts_groups(self, bit: u8) -> bool {
        self.groups == bit && (self.disturbed | self.ungrouped) & bit == 0
    }
}

/// Addresses that hold every way from one instruction about copies to another, if there are copies at all.
fn pipeline<'a>(code: impl Iterator<Item = &'a Instruction> + Clone) -> Option<RangeInclusive<u32>> {
    let first = code.clone().find(|it| matches!(it.opcode, Opcode::LDGSTS | Opcode::LDGDEPBAR))?.address;
    let counts = |it: &&Instruction| {
        let count = it.operands.get(1).map(|operand| operand.kind);
        it.opcode == Opcode::DEPBAR && matches!(count, Some(OperandKind::Integer(1..)))
    };
    let mut span = code.clone().filter(counts).fold(first..=first, |span, it| cover(&span, it.address, it.address));
    loop {
        let mut wider = span.clone();
        for it in code.clone() {
            match (it.opcode, it.operands.last().map(|operand| operand.kind)) {
                (Opcode::CALL | Opcode::RET | Opcode::BRX | Opcode::BRXU, _) if wider.contains(&it.address) => {
                    return Some(0..=u32::MAX);
                }
                (Opcode::BRA, Some(OperandKind::Target(to))) if to <= *wider.end() && it.address >= *wider.start() => {
                    wider = cover(&wider, to, it.address);
                }
                _ => {}
            }
        }
        if std::mem::replace(&mut span, wider.clone()) == wider {
            return Some(span);
        }
    }
}

fn cover(span: &RangeInclusive<u32>, start: u32, end: u32) -> RangeInclusive<u32> {
    start.min(*span.start())..=end.max(*span.end())
}

impl Machine<'_> {
    /// Waits until the scoreboards in `mask` are clear, wherever `guard` holds.
    fn drain(&mut self, guard: Value, mask: u8) {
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

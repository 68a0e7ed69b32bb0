//! The conditions of control instructions, and the regions that lanes reconverge in. `flow` knows where they go.

use recubin_ir::{GroupOp, Op, Value};
use recubin_sass::{Modifier, Opcode, OperandKind};

use super::compare::flag_test;
use super::{Machine, Result};
use crate::flow::Transfer;
use crate::state::Var;

/// Takes a control instruction, and gives the condition under which it acts.
pub fn transfer(m: &mut Machine<'_>, transfer: Transfer) -> Result<Value> {
    m.ignore(&[Modifier::REL, Modifier::NOINC, Modifier::NODEC, Modifier::DIV, Modifier::CONV, Modifier::LMT]);
    if let Transfer::Always(_) = transfer {
        m.ignore(&[Modifier::U]);
    }
    let mut condition = m.guard();
    let more = match m.operands.first().copied() {
        Some(mut operand) if operand.kind == OperandKind::Word(Modifier::CC) => {
            let test = flag_test(m, &mut operand);
            Some(test.ok_or_else(|| m.unsupported())?)
        }
        _ if m.next_is_predicate() => Some(m.predicate()?),
        _ => None,
    };
    if let Some(more) = more {
        condition = m.and(condition, more);
    }
    // What is left says where to go, or which lanes BRA.DIV asks about.
    m.operands = &[];
    if let Transfer::Push(..) = transfer {
        m.require(!m.is_guarded())?;
        m.fork(Var::point(m.depth));
        m.depth += 1;
    }
    Ok(condition)
}

/// `BRX a offset` goes to the next instruction's address plus both.
pub fn branch_address(m: &mut Machine<'_>) -> Result<Value> {
    if m.next_is_predicate() {
        m.predicate()?;
    }
    let (base, offset) = (m.word()?, m.immediate_or(0)?);
    let next = m.origin + m.program.generation.instruction_size();
    Ok(m.add_imm(base, next.wrapping_add(offset).into()))
}

fn convergence_barrier(m: &mut Machine<'_>) -> Result<Var> {
    match m.bare_operand()? {
        OperandKind::Barrier(number) if !m.is_guarded() => Ok(Var::barrier(number)),
        _ => Err(m.unsupported()),
    }
}

/// `BSSY B, target`. The target is only a hint: lanes meet at the `BSYNC`.
pub fn open_region(m: &mut Machine<'_>) -> Result {
    let (barrier, _) = (convergence_barrier(m)?, m.operand()?);
    m.fork(barrier);
    Ok(())
}

pub fn close_region(m: &mut Machine<'_>) -> Result {
    convergence_barrier(m).map(|barrier| m.join(barrier))
}

/// `BMOV` saves or restores a convergence barrier. Nothing reads one after `.CLEAR` without setting it first.
pub fn move_barrier(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::_32, Modifier::CLEAR]);
    if matches!(m.operands.first().map(|operand| operand.kind), Some(OperandKind::Barrier(_))) {
        let (barrier, token) = (convergence_barrier(m)?, m.word()?);
        m.set(barrier, token);
        return Ok(());
    }
    let (destination, barrier) = (m.destination()?, convergence_barrier(m)?);
    let token = m.get(barrier);
    m.write(destination, token)
}

pub fn yield_lanes(m: &mut Machine<'_>) -> Result {
    m.yield_lanes();
    Ok(())
}

/// Lanes that sleep let the others go on.
pub fn sleep(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::WARP]);
    let nanoseconds = m.word()?;
    m.effect(Op::Sleep, &[nanoseconds]);
    yield_lanes(m)
}

pub fn trap(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::TRAP, ())])?;
    m.immediate_or(0)?;
    m.effect(Op::Trap, &[]);
    Ok(())
}

/// Where ptxas knows that the lanes of a `__syncwarp` are together, it leaves a `NOP` and lists it in the cubin.
pub fn nop(m: &mut Machine<'_>) -> Result {
    if m.program.kernel.code.cooperative_instructions.iter().any(|listed| listed.offset == m.origin) {
        m.on_group(Op::Group(GroupOp::Meet), &[]);
    }
    Ok(())
}

pub fn wait(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::LE]);
    if m.opcode == Opcode::DEPBAR {
        m.operands = &[];
    }
    Ok(())
}

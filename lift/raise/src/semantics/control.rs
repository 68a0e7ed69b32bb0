//! The conditions of control instructions, and the regions that lanes reconverge in. `flow` knows where they go.

use recubin_ir::{GroupOp, Op, Type, Value, Vote};
use recubin_sass::{Instruction, Modifier, Opcode, Operand, OperandKind, Predicate};

use super::compare::flag_test;
use super::{Machine, Result};
use crate::program::calls_absolute_pointer;
use crate::state::Var;
use crate::transfer::Transfer;

/// Takes a control instruction, and gives the condition under which it acts.
pub fn transfer(m: &mut Machine<'_>, transfer: Transfer) -> Result<Value> {
    m.ignore(&[
        Modifier::REL,
        Modifier::NOINC,
        Modifier::NODEC,
        Modifier::DIV,
        Modifier::CONV,
        Modifier::LMT,
        Modifier::ABS,
    ]);
    m.took_relocation = matches!(transfer, Transfer::Call(_));
    // `.U` asks that all lanes agree, as they do on a uniform predicate or on none.
    let may_differ = |operand: &Operand| {
        matches!(operand.kind, OperandKind::Predicate(Predicate::P(_)) | OperandKind::Word(Modifier::CC))
    };
    if matches!(transfer, Transfer::Always(_)) || !m.is_guarded() && !m.operands.iter().any(may_differ) {
        m.ignore(&[Modifier::U]);
    }
    m.ignore(&[Modifier::RELIABLE, Modifier::TRAP]);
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
    let asks_all = m.has(Modifier::U).then_some(Vote::All);
    if let Some(mode) = m.choose(&[(Modifier::ANY, Vote::Any)]).or(asks_all) {
        let vote = m.on_group(Op::Vote(mode), &[condition]);
        condition = m.result(vote, 0, Type::Bool);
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

/// `BRX a offset` goes to the next instruction's address plus both, and `CALL.REL a target` to their sum.
pub fn branch_address(m: &mut Machine<'_>, instruction: &Instruction) -> Result<Value> {
    if m.next_is_predicate() {
        m.predicate()?;
    }
    let base = m.word()?;
    let offset = match m.operands.first().map(|operand| operand.kind) {
        Some(OperandKind::Target(target)) if instruction.opcode == Opcode::CALL => target,
        _ if calls_absolute_pointer(instruction) => m.immediate_or(0)?,
        _ => m.immediate_or(0)?.wrapping_add(m.origin + m.program.generation.instruction_size()),
    };
    Ok(m.add_imm(base, offset.into()))
}

/// `LEPC d`. A port returns without being told where to.
pub fn return_address(m: &mut Machine<'_>) -> Result {
    let (destination, nothing) = (m.destination()?, m.i64(0));
    m.operands = &[];
    m.write(destination, nothing)
}

fn convergence_barrier(m: &mut Machine<'_>) -> Result<Var> {
    m.ignore(&[Modifier::RECONVERGENT, Modifier::RELIABLE]);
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
    // With `.SYNCS` a barrier ends the sleep early, so the time may be far too long for one that nothing ends.
    if !m.has(Modifier::SYNCS) {
        m.effect(Op::Sleep, &[nanoseconds]);
    }
    yield_lanes(m)
}

/// Where ptxas knows that the lanes of a `__syncwarp` are together, it leaves a `NOP` and lists it in the cubin.
pub fn nop(m: &mut Machine<'_>) -> Result {
    if m.program.is_cooperative(m.origin) {
        m.on_group(Op::Group(GroupOp::Meet), &[]);
    }
    Ok(())
}

pub fn wait(m: &mut Machine<'_>) -> Result {
    if m.opcode == Opcode::TEXDEPBAR {
        m.operands = &[];
    }
    Ok(())
}

//! What a thread knows of its place, and what threads do together.

use recubin_ir::{
    AtomicOp, Axis, BarrierKind, Comparison, Counter, GroupOp, Op, Outcomes, Shuffle, Sign, Special, Type, Value, Vote,
};
use recubin_sass::{Modifier, Opcode, OperandKind, SpecialRegister};

use super::{Machine, Result, atomic};
use crate::Reason;
use crate::generation::{Family, Window};
use crate::state::Var;
use crate::transfer::transfer;

/// `S2R` and `CS2R`. From sm_70 on, the second fills a pair of registers unless it says `.32`.
pub fn special_register(m: &mut Machine<'_>) -> Result {
    use SpecialRegister as S;
    let pair = matches!(m.opcode, Opcode::CS2R | Opcode::CS2UR)
        && !m.has(Modifier::_32)
        && m.program.generation.family == Family::Volta;
    let destination = m.destination()?;
    let OperandKind::Special(register) = m.bare_operand()? else { return Err(m.unsupported()) };
    let sample = |m: &mut Machine<'_>, counter, ty| {
        let effect = m.effect(Op::Sample(counter), &[]);
        m.result(effect, 0, ty)
    };
    let fixed = |m: &mut Machine<'_>, special| m.make(Op::Special(special), Type::I32, &[]);
    let value = match register {
        S::Z => m.i64(0),
        S::CLOCKLO => sample(m, Counter::Clock, Type::I64),
        S::GLOBALTIMERLO => sample(m, Counter::GlobalTimer, Type::I64),
        _ if pair => return Err(Reason::SpecialRegister(register.name())),
        S::CLOCKHI | S::GLOBALTIMERHI => {
            let whole =
                sample(m, if register == S::CLOCKHI { Counter::Clock } else { Counter::GlobalTimer }, Type::I64);
            m.high(whole)
        }
        S::VIRTUALSMID => sample(m, Counter::Multiprocessor, Type::I32),
        S::TID_X => fixed(m, Special::Thread(Axis::X)),
        S::TID_Y => fixed(m, Special::Thread(Axis::Y)),
        S::TID_Z => fixed(m, Special::Thread(Axis::Z)),
        S::CTAID_X => fixed(m, Special::Block(Axis::X)),
        S::CTAID_Y => fixed(m, Special::Block(Axis::Y)),
        S::CTAID_Z => fixed(m, Special::Block(Axis::Z)),
        S::CGACTAID => m.rank(),
        // This only picks the copy of the cluster's facts in bank 0, and a port has one.
        S::CGASIZE => m.i32(0),
        S::SWINLO | S::SWINHI => {
            let window = m.program.generation.window(Window::Shared);
            m.i32((if register == S::SWINHI { window >> 32 } else { window }) as u32)
        }
        // Debug builds trap if the stack pointer falls below this. The stack of a port is checked by its own compiler.
        S::LMEMHIOFF => m.i32(0),
        S::LANEID => fixed(m, Special::Lane),
        S::EQMASK => fixed(m, Special::LaneMask(Outcomes::EQ)),
        S::LTMASK => fixed(m, Special::LaneMask(Outcomes::LT)),
        S::LEMASK => fixed(m, Special::LaneMask(Outcomes::LE)),
        S::GTMASK => fixed(m, Special::LaneMask(Outcomes::GT)),
        S::GEMASK => fixed(m, Special::LaneMask(Outcomes::GE)),
        _ => return Err(Reason::SpecialRegister(register.name())),
    };
    let value = if pair { value } else { m.unsigned(value, Type::I32) };
    m.write(destination, value)
}

/// `BAR id [, threads] [, P]`. A register holds the number in its low bits and the thread count from bit 16.
pub fn barrier(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::RED, Modifier::DEFER_BLOCKING]);
    let kind = m.expect(&[
        (Modifier::SYNC, BarrierKind::Wait),
        (Modifier::ARV, BarrierKind::Arrive),
        (Modifier::POPC, BarrierKind::Count),
        (Modifier::AND, BarrierKind::All),
        (Modifier::OR, BarrierKind::Any),
    ])?;
    let id = m.word()?;
    let mut args = vec![m.and_imm(id, 0xf)];
    if let Some(operand) = m.operands.first().filter(|_| !m.next_is_predicate()) {
        let (offset, threads) = (if matches!(operand.kind, OperandKind::Register(_)) { 16 } else { 0 }, m.word()?);
        let threads = m.field(Sign::Unsigned, threads, offset, 12);
        args.extend((m.constant(threads) != Some(0)).then_some(threads));
    }
    m.require(kind != BarrierKind::Arrive || args.len() == 2)?;
    if kind.reduces() {
        args.push(m.predicate()?);
    }
    // Only a copy of one of ptxas's wrappers can be reached by a warp's lanes at different places.
    let aligned = m.depth == 0 || m.program.generation.family == Family::Maxwell;
    let mut guard = m.guard();
    if m.is_guarded() && !kind.reduces() && m.program.generation.family == Family::Maxwell {
        // Before sm_70 one lane arrives for its whole warp.
        let vote = m.on_group(Op::Vote(Vote::Any), &[guard]);
        guard = m.result(vote, 0, Type::Bool);
    }
    let barrier = m.effect_if(guard, Op::Barrier { kind, aligned }, &args);
    // From sm_70 on, no lane passes it alone.
    if aligned && !m.is_guarded() && m.program.generation.family == Family::Volta {
        let all = m.i32(u32::MAX);
        m.set(Var::GROUP, all);
    }
    if kind.reduces() {
        let (kept, other) = if kind == BarrierKind::Count {
            (Var::BARRIER_COUNT, Var::BARRIER_PREDICATE)
        } else {
            (Var::BARRIER_PREDICATE, Var::BARRIER_COUNT)
        };
        let result = m.result(barrier, 0, kept.ty());
        m.set(kept, result);
        m.set_unknown(other);
    }
    Ok(())
}

/// `B2R.RESULT d [, P]`.
pub fn barrier_result(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::RESULT, ())])?;
    let (destination, predicate) = (m.destination()?, m.optional_predicate_destination()?);
    m.write_predicate(predicate, |m| m.get(Var::BARRIER_PREDICATE));
    let count = m.get(Var::BARRIER_COUNT);
    m.write(destination, count)
}

/// `WARPSYNC lanes`. It can pair with one on another path, so the lanes need not be together afterwards, unless a
/// warp operation follows: ptxas relies on it then.
pub fn synchronise(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::EXCLUSIVE]);
    let lanes = if m.has(Modifier::ALL) { m.i32(u32::MAX) } else { m.word()? };
    if m.has(Modifier::COLLECTIVE) {
        m.require(!m.is_guarded())?;
        // From sm_90 on, this and `ENDCOLLECTIVE` stand round an operation that may pair with one elsewhere.
        m.operands = &[];
        let (outer, is_empty) =
            (m.get(Var::GROUP), m.program.get(m.index + 1).is_ok_and(|next| next.opcode == Opcode::NOP));
        m.effect(if is_empty { Op::WarpBarrier } else { Op::Group(GroupOp::Pair) }, &[lanes]);
        m.set(Var::OUTER_GROUP, outer);
        m.set(Var::GROUP, lanes);
        m.depth += 1;
        return Ok(());
    }
    let following = (m.index + 1..).map_while(|index| m.program.get(index).ok());
    let mut straight =
        following.take_while(|next| next.opcode != Opcode::WARPSYNC && matches!(transfer(m.program, next), Ok(None)));
    let collective = [Opcode::SHFL, Opcode::VOTE, Opcode::VOTEU, Opcode::MATCH, Opcode::REDUX, Opcode::BAR];
    let together = straight.any(|next| collective.contains(&next.opcode));
    let arriving = m.part();
    // In one of ptxas's wrappers it is there only for the operation, which waits by itself in PTX.
    m.effect(if together && m.depth > 0 { Op::Group(GroupOp::Pair) } else { Op::WarpBarrier }, &[lanes]);
    let mut group = lanes;
    if !together {
        let regroup = m.effect(Op::Group(GroupOp::Regroup), &[arriving, lanes]);
        group = m.result(regroup, 0, Type::I32);
    }
    m.set(Var::GROUP, group);
    Ok(())
}

pub fn end_collective(m: &mut Machine<'_>) -> Result {
    let outer = m.get(Var::OUTER_GROUP);
    m.set(Var::GROUP, outer);
    m.depth = m.depth.checked_sub(1).ok_or_else(|| m.unsupported())?;
    Ok(())
}

/// `ELECT P, d, Q`: the lowest of the lanes where `Q` holds.
pub fn elect(m: &mut Machine<'_>) -> Result {
    let (predicate, destination, stands) = (m.predicate_destination()?, m.destination()?, m.predicate()?);
    let (leader, is_leader) = leader(m, stands);
    m.write_predicate(predicate, |_| is_leader);
    m.write(destination, leader)
}

/// The lowest of the running lanes that `stands`, and whether that is this one.
pub fn leader(m: &mut Machine<'_>, stands: Value) -> (Value, Value) {
    let ballot = collective(m, Op::Vote(Vote::Ballot), &[stands]);
    let mut leader = m.result(ballot, 0, Type::I32);
    for op in [Op::BitReverse, Op::LeadingZeros] {
        leader = m.apply(op, &[leader]);
    }
    let lane = m.make(Op::Special(Special::Lane), Type::I32, &[]);
    (leader, m.compare(recubin_ir::Comparison::EQ, lane, leader))
}

/// `@P R2UR.BROADCAST d, a`: the whole group gets the value of the lane where `P` holds, if there is one.
pub fn broadcast(m: &mut Machine<'_>) -> Result {
    let (destination, value, stands) = (m.destination()?, m.word()?, m.guard());
    m.drop_guard();
    let (source, _) = leader(m, stands);
    let last = m.i32(31);
    let shuffle = collective(m, Op::Shuffle(Shuffle::Index), &[value, source, last]);
    let (taken, is_any) = (m.result(shuffle, 0, Type::I32), m.compare_imm(Comparison::NE, source, 32));
    m.narrow_guard(is_any);
    m.write(destination, taken)
}

/// An operation of the lanes that run the instruction.
fn collective(m: &mut Machine<'_>, op: Op, operands: &[Value]) -> Value {
    let lanes = m.active_lanes();
    let effect = m.effect(op, &[lanes]);
    m[effect].args.extend(operands);
    effect
}

/// `SHFL P, d, value, lane, clamp`.
pub fn shuffle(m: &mut Machine<'_>) -> Result {
    let mode = m.expect(&[
        (Modifier::IDX, Shuffle::Index),
        (Modifier::UP, Shuffle::Up),
        (Modifier::DOWN, Shuffle::Down),
        (Modifier::BFLY, Shuffle::Butterfly),
    ])?;
    let (in_range, destination, operands) =
        (m.predicate_destination()?, m.destination()?, [m.word()?, m.word()?, m.word()?]);
    let shuffle = collective(m, Op::Shuffle(mode), &operands);
    m.write_predicate(in_range, |m| m.result(shuffle, 1, Type::Bool));
    let value = m.result(shuffle, 0, Type::I32);
    m.write(destination, value)
}

/// `VOTE [d,] P, Q`: `d` is the ballot of `Q`, and `P` the verdict.
pub fn vote(m: &mut Machine<'_>) -> Result {
    let mode = m.expect(&[(Modifier::ALL, Vote::All), (Modifier::ANY, Vote::Any), (Modifier::EQ, Vote::Same)])?;
    let ballot = if m.next_is_predicate() { None } else { Some(m.destination()?) };
    let (verdict, predicate) = (m.predicate_destination()?, m.predicate()?);
    let cast = |m: &mut Machine<'_>, mode, ty| {
        let vote = collective(m, Op::Vote(mode), &[predicate]);
        m.result(vote, 0, ty)
    };
    let lanes = ballot.filter(|ballot| !ballot.is_discarded()).map(|ballot| (ballot, cast(m, Vote::Ballot, Type::I32)));
    m.write_predicate(verdict, |m| cast(m, mode, Type::Bool));
    lanes.map_or(Ok(()), |(destination, lanes)| m.write(destination, lanes))
}

/// `MATCH.ANY d, value` gives the lanes with the same value, and `MATCH.ALL P, d, value` gives them only if that is all.
pub fn match_value(m: &mut Machine<'_>) -> Result {
    let all = m.expect(&[(Modifier::ANY, false), (Modifier::ALL, true)])?;
    let ty = if m.has(Modifier::U64) { Type::I64 } else { Type::I32 };
    let (verdict, destination, operand) = (m.optional_predicate_destination()?, m.destination()?, m.operand()?);
    let value = m.integer_of(operand, ty)?;
    let effect = collective(m, Op::Match, &[value]);
    let mut lanes = m.result(effect, 0, Type::I32);
    if all {
        let (yes, none) = (m.bool(true), m.i32(0));
        let ballot = collective(m, Op::Vote(Vote::Ballot), &[yes]);
        let present = m.result(ballot, 0, Type::I32);
        let same = m.compare(Comparison::EQ, lanes, present);
        m.write_predicate(verdict, |_| same);
        lanes = m.select(same, lanes, none);
    }
    m.write(destination, lanes)
}

/// `REDUX d, value`, which is an `AND` unless it says otherwise.
pub fn reduce(m: &mut Machine<'_>) -> Result {
    let sign = if m.has(Modifier::S32) { Sign::Signed } else { Sign::Unsigned };
    let op = atomic::operation(m, sign).unwrap_or(AtomicOp::And);
    let (destination, value) = (m.destination()?, m.word()?);
    let effect = collective(m, Op::Reduce(op), &[value]);
    let result = m.result(effect, 0, Type::I32);
    m.write(destination, result)
}

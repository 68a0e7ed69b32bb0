//! PTX's `mbarrier`, and the bulk copies that report to one.
//!
//! Ampere has one instruction for it, and does the rest with plain accesses. From Hopper on each operation is a `SYNCS`.
//! The layouts of the words are read off what ptxas writes for `mbarrier.init`.

use recubin_ir::{AsyncOp, GroupOp, Op, PhaseOp, Sign, Space, Type, Value};
use recubin_sass::{Modifier, OperandKind, Register};

use super::{Machine, Result, warp};
use crate::generation::Window;

/// Hopper keeps counts of arrivals negated, in this many bits.
const COUNT_BITS: u32 = 20;

/// An amount that an arrival adds.
#[derive(Clone, Copy)]
enum Amount {
    Zero,
    One,
    Operand,
}

/// `SYNCS`.
pub fn operate(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::TRANS64]);
    if m.has(Modifier::ARRIVE) {
        arrive(m)
    } else if m.has(Modifier::PHASECHK) {
        test(m)
    } else if m.has(Modifier::EXCH) {
        start(m)
    } else {
        // Barriers have a cache of their own, which the target's code looks after.
        m.expect(&[(Modifier::CCTL, ())])?;
        if m.has(Modifier::IVALL) {
            return start_by_store(m);
        }
        m.expect(&[(Modifier::IV, ())])?;
        let barrier = m.window_pointer(Window::Shared)?;
        m.effect(Op::Phase(PhaseOp::End), &[barrier]);
        Ok(())
    }
}

/// `SYNCS.EXCH.64 URZ, [barrier], state`. The low word has the count from bit 1, and the high word from bit 11.
fn start(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::_64, ())])?;
    let (old, barrier, low) = (m.destination()?, m.window_pointer(Window::Shared)?, m.word()?);
    m.require(old.is_discarded())?;
    let count = expected_arrivals(m, low);
    once(m, Op::Phase(PhaseOp::Start), &[barrier, count]);
    Ok(())
}

/// Debug builds store the state, fence, and then drop the whole cache of barriers.
fn start_by_store(m: &mut Machine<'_>) -> Result {
    let mut earlier = m
        .effects_so_far()
        .iter()
        .rev()
        .filter(|&&it| !matches!(m[it].op, Op::Async(AsyncOp::Commit | AsyncOp::Wait(_))));
    let (Some(&fence), Some(&store)) = (earlier.next(), earlier.next()) else { return Err(m.unsupported()) };
    let (Op::Store(_), &[guard, barrier, low, _]) = (m[store].op, &m[store].args[..]) else {
        return Err(m.unsupported());
    };
    m.require(m[fence].op == Op::Async(AsyncOp::Fence) && m.ty(barrier) == Type::Ptr(Space::Shared))?;
    let count = expected_arrivals(m, low);
    (m[store].op, m[store].args) = (Op::Phase(PhaseOp::Start), [guard, barrier, count][..].into());
    Ok(())
}

fn expected_arrivals(m: &mut Machine<'_>, low: Value) -> Value {
    let negated = m.shr_imm(Sign::Unsigned, low, 1);
    let count = m.neg(negated);
    m.field(Sign::Unsigned, count, 0, COUNT_BITS)
}

/// `SYNCS.ARRIVE.AxTy d, [barrier], a` expects `y` bytes and arrives `x` times, where `R` is `a` and `X` is minus `a`.
fn arrive(m: &mut Machine<'_>) -> Result {
    use Amount::*;
    let (drops, is_silent, completes) = (m.has(Modifier::OPTOUT), m.has(Modifier::RED), m.has(Modifier::A0TX));
    let amounts = m.choose(&[
        (Modifier::A1T0, [One, Zero]),
        (Modifier::ART0, [Operand, Zero]),
        (Modifier::A0T1, [Zero, One]),
        (Modifier::A0TR, [Zero, Operand]),
    ]);
    let amounts = amounts.unwrap_or([if completes { Zero } else { One }, Operand]);
    let (destination, barrier, operand) = (m.destination()?, m.window_pointer(Window::Shared)?, m.word()?);
    let [arrivals, bytes] = amounts.map(|amount| match amount {
        Zero => None,
        One => Some(m.i32(1)),
        Operand => Some(operand),
    });
    m.require(destination.is_discarded() || arrivals.is_some() && !is_silent)?;
    // Without a result it may be for a barrier of another block.
    m.require(!(is_silent && m.program.has_clusters))?;
    m.on_group(Op::Group(GroupOp::Meet), &[]);
    if let Some(bytes) = bytes {
        m.effect(Op::Phase(if completes { PhaseOp::Complete } else { PhaseOp::Expect }), &[barrier, bytes]);
    }
    let Some(arrivals) = arrivals else { return Ok(()) };
    let arrival = m.effect(Op::Phase(PhaseOp::Arrive { drops }), &[barrier, arrivals]);
    let state = m.result(arrival, 0, Type::I64);
    m.write(destination, state)
}

/// `SYNCS.PHASECHK P, [barrier], a`: the top bit of `a` is the parity.
fn test(m: &mut Machine<'_>) -> Result {
    let (may_wait, destination) = (m.has(Modifier::TRYWAIT), m.predicate_destination()?);
    let (barrier, word) = (m.window_pointer(Window::Shared)?, m.word()?);
    let parity = m.shr_imm(Sign::Unsigned, word, 31);
    let test = m.effect(Op::Phase(PhaseOp::Test { may_wait }), &[barrier, parity]);
    m.write_predicate(destination, |m| m.result(test, 0, Type::Bool));
    Ok(())
}

/// Ampere's `ATOMS.ARRIVE.64 d, [barrier]`.
pub fn arrive_in_place(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::_64, ())])?;
    let (destination, barrier) = (m.destination()?, m.window_pointer(Window::Shared)?);
    let arrival = m.effect(Op::Phase(PhaseOp::ArriveInPlace), &[barrier]);
    let state = m.result(arrival, 0, Type::I64);
    m.write(destination, state)
}

/// `ARRIVES.LDGSTSBAR.64 [barrier]`: once its copies are done, each lane arrives, or with `.TRANSCNT` completes a byte.
pub fn after_copies(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::LDGSTSBAR, Modifier::_64]);
    let barrier = m.window_pointer(Window::Shared)?;
    match m.choose(&[(Modifier::ARVCNT, true), (Modifier::TRANSCNT, false)]) {
        Some(counts) => {
            m.effect(Op::Phase(PhaseOp::AfterCopies { counts }), &[barrier]);
            if !counts {
                let one = m.i32(1);
                m.effect(Op::Phase(PhaseOp::Complete), &[barrier, one]);
            }
        }
        None => {
            // The lanes of a warp may have left it to one of them to ask for their arrivals.
            m.on_group(Op::Group(GroupOp::Meet), &[]);
            m.effect(Op::Async(AsyncOp::Commit), &[]);
            m.effect(Op::Async(AsyncOp::Wait(0)), &[]);
            m.effect(Op::Phase(PhaseOp::ArriveInPlace), &[barrier]);
        }
    }
    Ok(())
}

/// `UBLKCP.S.G [to], [from], size` and `UBLKCP.G.S`. The register after a shared `to` points to the barrier, and the
/// low half of `size` counts units of 16 bytes.
pub fn bulk_copy(m: &mut Machine<'_>) -> Result {
    let spaces = [(Modifier::S, true), (Modifier::G, false)];
    let (to_shared, from_shared) = (m.expect(&spaces)?, m.expect(&spaces)?);
    m.require(to_shared != from_shared && !m.program.has_clusters)?;
    let (to, from, size) = (uniform_address(m)?, uniform_address(m)?, m.word()?);
    let units = m.and_imm(size, 0xffff);
    let bytes = m.shl_imm(units, 4);
    let global = m.pair_of(OperandKind::Register(if to_shared { from } else { to }))?;
    let global = m.bitcast(global, Type::Ptr(Space::Global));
    let mut shared = |register, index| {
        let (start, offset) = (m.window_start(Window::Shared)?, m.register_value(register, index));
        Result::Ok(m.indexed(start, offset, 0))
    };
    let (op, args) = match to_shared {
        true => (Op::Phase(PhaseOp::Fetch), vec![shared(to, 1)?, shared(to, 0)?, global, bytes]),
        false => (Op::Async(AsyncOp::WriteBack), vec![global, shared(from, 0)?, bytes]),
    };
    once(m, op, &args);
    Ok(())
}

fn uniform_address(m: &mut Machine<'_>) -> Result<Register> {
    match m.bare_operand()? {
        OperandKind::Memory(address) if address.offset == 0 => Ok(address.uniform.unwrap_or(address.base)),
        _ => Err(m.unsupported()),
    }
}

/// `FENCE.VIEW.ASYNC` orders a thread's accesses with those of bulk copies.
pub fn fence(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::VIEW, Modifier::S, Modifier::G]);
    m.expect(&[(Modifier::ASYNC, ())])?;
    m.effect(Op::Async(AsyncOp::Fence), &[]);
    Ok(())
}

/// An instruction of the uniform path acts once for all the lanes that run it.
fn once(m: &mut Machine<'_>, op: Op, args: &[Value]) {
    let (guard, always) = (m.guard(), m.bool(true));
    let (_, is_leader) = warp::leader(m, always);
    let acts = m.and(guard, is_leader);
    m.on_group(Op::Group(GroupOp::Meet), &[]);
    m.effect_if(acts, op, args);
    m.on_group(Op::Group(GroupOp::Meet), &[]);
}

//! Atomic operations.

use recubin_ir::{Access, AtomicOp, Comparison, Op, Scope, Sign, Space, Type, Value};
use recubin_sass::{Modifier, Opcode};
use smallvec::SmallVec;

use super::memory::{CACHE_HINTS, SCOPES, Shape, is_global};
use super::{Machine, Result};
use crate::state::Var;

/// The sums of several floats: what each word takes, and how many words. PTX makes only each float's sum atomic.
const VECTORS: &[(Modifier, (AtomicOp, Type, u8))] = &[
    (Modifier::F16X2, (AtomicOp::AddHalves, Type::I32, 1)),
    (Modifier::F16X4, (AtomicOp::AddHalves, Type::I32, 2)),
    (Modifier::F16X8, (AtomicOp::AddHalves, Type::I32, 4)),
    (Modifier::BF16X2, (AtomicOp::AddBrains, Type::I32, 1)),
    (Modifier::BF16X4, (AtomicOp::AddBrains, Type::I32, 2)),
    (Modifier::BF16X8, (AtomicOp::AddBrains, Type::I32, 4)),
    (Modifier::F32X2, (AtomicOp::Add, Type::F32, 2)),
    (Modifier::F32X4, (AtomicOp::Add, Type::F32, 4)),
];

/// The operation of an atomic instruction or of `REDUX`.
pub fn operation(m: &mut Machine<'_>, sign: Sign) -> Option<AtomicOp> {
    m.choose(&[
        (Modifier::ADD, AtomicOp::Add),
        (Modifier::SUM, AtomicOp::Add),
        (Modifier::MIN, AtomicOp::Min(sign)),
        (Modifier::MAX, AtomicOp::Max(sign)),
        (Modifier::INC, AtomicOp::Increment),
        (Modifier::DEC, AtomicOp::Decrement),
        (Modifier::AND, AtomicOp::And),
        (Modifier::OR, AtomicOp::Or),
        (Modifier::XOR, AtomicOp::Xor),
        (Modifier::EXCH, AtomicOp::Exchange),
        (Modifier::CAS, AtomicOp::CompareExchange),
        (Modifier::CAST, AtomicOp::CompareExchange),
    ])
}

/// `ATOM [P,] d, [address], a [, b]` and `RED [address], a`.
pub fn operate(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::STRONG, Modifier::FTZ, Modifier::RN]);
    m.ignore(CACHE_HINTS);
    let ty = m.choose(&[
        (Modifier::_32, (Type::I32, Sign::Unsigned)),
        (Modifier::S32, (Type::I32, Sign::Signed)),
        (Modifier::_64, (Type::I64, Sign::Unsigned)),
        (Modifier::U64, (Type::I64, Sign::Unsigned)),
        (Modifier::S64, (Type::I64, Sign::Signed)),
        (Modifier::F32, (Type::F32, Sign::Signed)),
        (Modifier::F64, (Type::F64, Sign::Signed)),
    ]);
    let (ty, sign) = ty.unwrap_or((Type::I32, Sign::Unsigned));
    // `.CAST.SPIN` tells whether it stored, and `.POPC.INC` adds one for each lane.
    let (tells_success, counts) = (m.has(Modifier::SPIN), m.has(Modifier::POPC));
    let op = operation(m, sign).ok_or_else(|| m.unsupported())?;
    let vector = m.choose(VECTORS);
    m.require(ty.is_integer() && vector.is_none() || op == AtomicOp::Add)?;
    let default_scope = if m.opcode == Opcode::ATOMS { Scope::Block } else { m.program.generation.atomic_scope };
    let scope = m.choose(SCOPES).unwrap_or(default_scope);

    let mut done = m.optional_predicate_destination()?;
    // From sm_120 on, the predicate takes the place of the register that tells of success.
    let succeeded = if tells_success && m.opcode == Opcode::ATOMS { done.0.take() } else { None };
    let destination = if matches!(m.opcode, Opcode::RED | Opcode::REDG) || succeeded.is_some() {
        None
    } else {
        Some(m.destination()?)
    };
    let (mut guard, pointer);
    guard = m.guard();
    if done.0.is_some() {
        // The predicate is false for an address that is not global, and then the code does the work another way.
        let address = m.wide_address()?;
        let is_global = is_global(m, address);
        (guard, pointer) = (m.and(guard, is_global), m.bitcast(address, Type::Ptr(Space::Global)));
        m.require(!m.is_guarded())?;
    } else {
        pointer = m.pointer()?;
    }
    m.lockstep(pointer, Access::Plain);
    m.write_predicate(done, |_| guard);
    if let Some((op, ty, words)) = vector {
        let source = m.bare_operand()?;
        for (index, bits) in (0..).zip((0..words).map(|index| m.word_of(source, index)).collect::<Result<Vec<_>>>()?) {
            let args = [m.offset_imm(pointer, (4 * index).into()), m.bitcast(bits, ty)];
            let effect = m.effect_if(guard, Op::Atomic(op, scope), &args);
            let old = m.result(effect, 0, ty);
            let old = m.bitcast(old, Type::I32);
            destination.into_iter().for_each(|destination| m.write_word(destination, index, old));
        }
        return Ok(());
    }
    let mut args = SmallVec::<Value, 3>::from([pointer]);
    if counts {
        args.push(m.i32(1));
    }
    while args.len() < if op == AtomicOp::CompareExchange { 3 } else { 2 } {
        let operand = m.operand()?;
        let bits = m.integer_of(operand, if ty.bits() == 64 { Type::I64 } else { Type::I32 })?;
        args.push(m.bitcast(bits, ty));
    }
    let effect = m.effect_if(guard, Op::Atomic(if counts { AtomicOp::Add } else { op }, scope), &args);
    let mut result = m.result(effect, 0, ty);
    if tells_success {
        let stored = m.compare(Comparison::EQ, result, args[1]);
        succeeded.into_iter().for_each(|var| m.set(var, stored));
        result = m.unsigned(stored, ty);
    }
    destination.map_or(Ok(()), |destination| m.write(destination, result))
}

/// Kepler's `LDSLK P, d, [address]` locks a place in shared memory for an atomic operation. Here it takes no lock, and
/// the store succeeds only if the place is unchanged.
pub fn load_locked(m: &mut Machine<'_>) -> Result {
    let (shape, locked, destination, pointer) =
        (Shape::of(m), m.predicate_destination()?, m.destination()?, m.pointer()?);
    m.require(shape.element == Type::I32 && shape.count <= 2)?;
    m.lockstep(pointer, Access::Plain);
    shape.load(m, destination, pointer, Access::Volatile)?;
    for (index, var) in (0..shape.count).zip(Var::LOCKED) {
        let word = m.previous_word(destination, index);
        m.set(var, word);
    }
    m.write_predicate(locked, |m| m.bool(true));
    Ok(())
}

/// `STSCUL P, [address], a`.
pub fn store_unlocking(m: &mut Machine<'_>) -> Result {
    let (ty, stored, pointer) = (m.width(), m.predicate_destination()?, m.pointer()?);
    let (new, [low, high]) = (m.integer(ty)?, Var::LOCKED.map(|var| m.get(var)));
    let expected = if ty == Type::I64 { m.pack(low, high) } else { low };
    m.lockstep(pointer, Access::Plain);
    let exchange = m.effect(Op::Atomic(AtomicOp::CompareExchange, Scope::Block), &[pointer, expected, new]);
    let found = m.result(exchange, 0, ty);
    m.write_predicate(stored, |m| m.compare(Comparison::EQ, found, expected));
    Ok(())
}

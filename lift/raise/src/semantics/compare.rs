//! Comparisons, and the instructions that put them into predicates and registers.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Type, Value};
use recubin_sass::{Modifier, Opcode, Operand, OperandKind};

use super::operands::take_suffix;
use super::{Machine, Result, float};
use crate::state::Var;

pub const LOGIC: &[(Modifier, Op)] = &[(Modifier::AND, Op::And), (Modifier::OR, Op::Or), (Modifier::XOR, Op::Xor)];

pub const OUTCOMES: &[(Modifier, Outcomes)] = &[
    (Modifier::F, Outcomes::NEVER),
    (Modifier::LT, Outcomes::LT),
    (Modifier::EQ, Outcomes::EQ),
    (Modifier::LE, Outcomes::LE),
    (Modifier::GT, Outcomes::GT),
    (Modifier::NE, Outcomes::NE),
    (Modifier::GE, Outcomes::GE),
    (Modifier::NUM, Outcomes::ORDERED),
    (Modifier::NAN, Outcomes::UNORDERED),
    (Modifier::LTU, Outcomes::LT.or(Outcomes::UNORDERED)),
    (Modifier::EQU, Outcomes::EQ.or(Outcomes::UNORDERED)),
    (Modifier::LEU, Outcomes::LE.or(Outcomes::UNORDERED)),
    (Modifier::GTU, Outcomes::GT.or(Outcomes::UNORDERED)),
    (Modifier::NEU, Outcomes::NE.or(Outcomes::UNORDERED)),
    (Modifier::GEU, Outcomes::GE.or(Outcomes::UNORDERED)),
    (Modifier::T, Outcomes::ALWAYS),
];

/// The conditions that ask whether one flag is set, or clear.
const SINGLE_FLAGS: &[(Modifier, (Var, bool))] = &[
    (Modifier::SFT, (Var::SIGN, true)),
    (Modifier::SFF, (Var::SIGN, false)),
    (Modifier::OFT, (Var::OVERFLOW, true)),
    (Modifier::OFF, (Var::OVERFLOW, false)),
    (Modifier::HS, (Var::CARRY, true)),
    (Modifier::LO, (Var::CARRY, false)),
];

/// The outcome of a test, and the predicate that it is joined with.
pub struct Test {
    outcome: Value,
    other: Value,
}

fn integer_comparison(m: &mut Machine<'_>) -> Result<Comparison> {
    Ok(Comparison(m.expect(OUTCOMES)?.without(Outcomes::UNORDERED), m.sign()))
}

/// `a, b, P`. With `.X` or `.EX` these are upper words, and where they are equal the lower words decide.
pub fn integers(m: &mut Machine<'_>) -> Result<Test> {
    let wide = m.choose(&[(Modifier::U64, Sign::Unsigned), (Modifier::S64, Sign::Signed)]);
    let (Comparison(outcomes, sign), ty) = (integer_comparison(m)?, if wide.is_some() { Type::I64 } else { Type::I32 });
    let comparison = Comparison(outcomes, wide.unwrap_or(sign));
    let (a, b, other) = (m.integer(ty)?, m.integer(ty)?, m.predicate()?);
    let mut outcome = m.compare(comparison, a, b);
    let lower = if m.has(Modifier::EX) {
        Some(m.predicate()?)
    } else if m.has(Modifier::X) {
        // The flags come from subtracting the lower words.
        let (zero, carry) = (m.get(Var::ZERO), m.get(Var::CARRY));
        let less = m.not(carry);
        Some(by_order(m, comparison.0, less, zero))
    } else {
        None
    };
    if let Some(lower) = lower {
        let equal = m.compare(Comparison::EQ, a, b);
        outcome = m.select(equal, lower, outcome);
    }
    Ok(Test { outcome, other })
}

/// Whether two numbers have one of `outcomes`, given whether they are `less` or `equal`, which exclude each other.
fn by_order(b: &mut Builder<'_>, outcomes: Outcomes, less: Value, equal: Value) -> Value {
    if outcomes.contains(Outcomes::GT) {
        let inverse = by_order(b, Outcomes::ORDERED.without(outcomes), less, equal);
        return b.not(inverse);
    }
    let less = b.and_imm(less, outcomes.contains(Outcomes::LT).into());
    let equal = b.and_imm(equal, outcomes.contains(Outcomes::EQ).into());
    b.or(less, equal)
}

fn float_comparison(m: &mut Machine<'_>, operands: [Value; 2]) -> Result<Value> {
    // `FCMP.GT` is printed without its outcome.
    let outcomes =
        if m.opcode == Opcode::FCMP { m.choose(OUTCOMES).unwrap_or(Outcomes::GT) } else { m.expect(OUTCOMES)? };
    let operands = float::flushed(m, operands);
    Ok(m.make(Op::FCompare(outcomes), Type::Bool, &operands))
}

/// `a, b, P`.
pub fn floats(m: &mut Machine<'_>, ty: Type) -> Result<Test> {
    let operands = [m.float(ty)?, m.float(ty)?];
    Ok(Test { outcome: float_comparison(m, operands)?, other: m.predicate()? })
}

/// `P, Q, R`.
pub fn predicates(m: &mut Machine<'_>) -> Result<Test> {
    let (op, operands) = (m.expect(LOGIC)?, [m.predicate()?, m.predicate()?]);
    Ok(Test { outcome: m.apply(op, &operands), other: m.predicate()? })
}

/// `CC, P`.
pub fn flags(m: &mut Machine<'_>) -> Result<Test> {
    let operand = m.bare_operand()?;
    m.require(operand == OperandKind::Word(Modifier::CC))?;
    let outcome = match m.choose(SINGLE_FLAGS) {
        Some(flag) => single_flag(m, flag),
        None => m.expect(OUTCOMES).map(|outcomes| flag_outcome(m, outcomes))?,
    };
    Ok(Test { outcome, other: m.predicate()? })
}

/// The condition of a control instruction, which is the suffix of its `CC`.
pub fn flag_test(m: &mut Machine<'_>, operand: &mut Operand) -> Option<Value> {
    let single = take_suffix(operand, SINGLE_FLAGS).map(|flag| single_flag(m, flag));
    single.or_else(|| take_suffix(operand, OUTCOMES).map(|outcomes| flag_outcome(m, outcomes)))
}

fn single_flag(m: &mut Machine<'_>, (var, set): (Var, bool)) -> Value {
    let flag = m.get(var);
    m.xor_imm(flag, (!set).into())
}

/// Whether the condition codes show one of `outcomes`. Zero and sign together stand for NaN.
fn flag_outcome(m: &mut Machine<'_>, outcomes: Outcomes) -> Value {
    let (zero, sign, overflow) = (m.get(Var::ZERO), m.get(Var::SIGN), m.get(Var::OVERFLOW));
    let holds = |m: &mut Machine<'_>, condition, if_true, if_false| {
        let [x, y] = [if_true, if_false].map(|outcome| m.bool(outcomes.contains(outcome)));
        m.select(condition, x, y)
    };
    let less = m.xor(sign, overflow);
    let (if_zero, otherwise) =
        (holds(m, sign, Outcomes::UNORDERED, Outcomes::EQ), holds(m, less, Outcomes::LT, Outcomes::GT));
    m.select(zero, if_zero, otherwise)
}

/// `P, Q, ...`: `P` is the outcome joined with the other predicate, and `Q` the same of the opposite outcome.
pub fn set_predicates(m: &mut Machine<'_>, test: impl FnOnce(&mut Machine<'_>) -> Result<Test>) -> Result {
    let destinations = [m.predicate_destination()?, m.predicate_destination()?];
    let (Test { outcome, other }, op) = (test(m)?, m.expect(LOGIC)?);
    for (inverted, destination) in (0..).zip(destinations) {
        m.write_predicate(destination, |m| {
            let outcome = m.xor_imm(outcome, inverted);
            m.apply(op, &[outcome, other])
        });
    }
    Ok(())
}

/// `DSETP`. Under `.MIN` and `.MAX`, `P` tells whether `a` is the one to take, and `Q` whether both are NaN.
pub fn double_predicates(m: &mut Machine<'_>) -> Result {
    let Some(extreme) = m.choose(&[(Modifier::MIN, Op::FMin), (Modifier::MAX, Op::FMax)]) else {
        return set_predicates(m, |m| floats(m, Type::F64));
    };
    let destinations = [m.predicate_destination()?, m.predicate_destination()?];
    let (a, b, other, op) = (m.float(Type::F64)?, m.float(Type::F64)?, m.predicate()?, m.expect(LOGIC)?);
    let chosen = m.apply(extreme, &[a, b]);
    let [a_bits, chosen_bits] = [a, chosen].map(|value| m.bitcast(value, Type::I64));
    let is_first = m.compare(Comparison::EQ, a_bits, chosen_bits);
    let both_nan = m.make(Op::FCompare(Outcomes::UNORDERED), Type::Bool, &[chosen, chosen]);
    for (destination, outcome) in destinations.into_iter().zip([is_first, both_nan]) {
        m.write_predicate(destination, |m| m.apply(op, &[outcome, other]));
    }
    Ok(())
}

/// `d, ...`: all ones, or 1.0 under `.BF`, where the joined outcome holds, and otherwise zero.
pub fn set_register(m: &mut Machine<'_>, test: impl FnOnce(&mut Machine<'_>) -> Result<Test>) -> Result {
    let (destination, sets_flags) = m.destination_and_flags()?;
    let (Test { outcome, other }, op) = (test(m)?, m.expect(LOGIC)?);
    let holds = m.apply(op, &[outcome, other]);
    let result = if m.has(Modifier::BF) {
        let (one, zero) = (m.i32(1.0_f32.to_bits()), m.i32(0));
        m.select(holds, one, zero)
    } else {
        m.resize(Sign::Signed, holds, Type::I32)
    };
    if sets_flags {
        m.set_flags(result, false);
    }
    m.write(destination, result)
}

/// `ICMP d, a, b, c`: `a` if `c` compares so with zero, else `b`.
pub fn select_by_integer(m: &mut Machine<'_>) -> Result {
    let (comparison, destination, a, b, c) =
        (integer_comparison(m)?, m.destination()?, m.word()?, m.word()?, m.word()?);
    let holds = m.compare_imm(comparison, c, 0);
    let result = m.select(holds, a, b);
    m.write(destination, result)
}

/// `FCMP`, likewise.
pub fn select_by_float(m: &mut Machine<'_>) -> Result {
    let (destination, a, b) = (m.destination()?, m.word()?, m.word()?);
    let operands = [m.float(Type::F32)?, m.f32(0.0)];
    let holds = float_comparison(m, operands)?;
    let result = m.select(holds, a, b);
    m.write(destination, result)
}

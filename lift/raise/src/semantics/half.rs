//! Arithmetic on pairs of half-precision floats.

use recubin_ir::{FloatMode, Op, Rounding, Sign, Type, Value};
use recubin_sass::{FloatFormat, Modifier, OperandKind};

use super::compare::{LOGIC, OUTCOMES};
use super::operands::{Destination, take_suffix};
use super::{Machine, Result, float};

/// The next operand. An immediate is printed as two numbers, the upper lane first.
fn pair(m: &mut Machine<'_>) -> Result<Value> {
    let operand = m.operand()?;
    if let OperandKind::Float(upper) = operand.kind {
        let OperandKind::Float(lower) = m.bare_operand()? else { return Err(m.unsupported()) };
        return Ok(m.int(Type::F16x2, upper.to_bits(FloatFormat::F16) << 16 | lower.to_bits(FloatFormat::F16)));
    }
    m.signed_float(operand, |m, mut operand| {
        let single = take_suffix(&mut operand, &[(Modifier::F32, ())]).is_some();
        let selector = take_suffix(&mut operand, &[(Modifier::H0_H0, 0x1010), (Modifier::H1_H1, 0x3232)]);
        let mut word = m.integer_of(operand, Type::I32)?;
        if single {
            // ptxas relies on this rounding when it uses such an operand for `cvt.rz.f16.f32`.
            let (value, mode) = (m.bitcast(word, Type::F32), FloatMode { rounding: Rounding::Zero, flush: false });
            let half = m.make(Op::FConvert(mode), Type::F16, &[value]);
            word = join_lanes(m, [half, half]);
        } else if let Some(selector) = selector {
            let selector = m.i32(selector);
            word = m.apply(Op::Permute, &[word, word, selector]);
        }
        Ok(m.bitcast(word, Type::F16x2))
    })
}

fn lanes(m: &mut Machine<'_>, pair: Value) -> [Value; 2] {
    let word = m.bitcast(pair, Type::I32);
    [0, 16].map(|offset| {
        let shifted = m.shr_imm(Sign::Unsigned, word, offset);
        let bits = m.unsigned(shifted, Type::I16);
        m.bitcast(bits, Type::F16)
    })
}

/// Two 16-bit values as a word.
pub fn join_lanes(m: &mut Machine<'_>, lanes: [Value; 2]) -> Value {
    let [lower, upper] = lanes.map(|lane| {
        let bits = m.bitcast(lane, Type::I16);
        m.unsigned(bits, Type::I32)
    });
    let upper = m.shl_imm(upper, 16);
    m.or(lower, upper)
}

/// Whether `value` is -0 in both lanes, which can be added to anything without a change.
fn is_negative_zero(m: &Machine<'_>, value: Value) -> bool {
    m.constant(value) == Some(0x8000_8000)
}

fn finish(m: &mut Machine<'_>, destination: Destination, op: fn(FloatMode) -> Op, operands: &[Value]) -> Result {
    let flush = m.has(Modifier::FTZ);
    let result = m.apply(op(FloatMode { flush, ..FloatMode::IEEE }), operands);
    let result = float::saturated(m, result);
    let Some(selector) = m.choose(&[(Modifier::MRG_H0, 0x7610), (Modifier::MRG_H1, 0x3254)]) else {
        return m.write(destination, result);
    };
    let merged = [m.bitcast(result, Type::I32), m.previous_word(destination, 0), m.i32(selector)];
    let merged = m.apply(Op::Permute, &merged);
    m.write(destination, merged)
}

/// `HADD2`. With `.F32` and a zero it is how ptxas widens a half.
pub fn add(m: &mut Machine<'_>) -> Result {
    let (destination, mut operands) = (m.destination()?, [pair(m)?, pair(m)?]);
    if !m.has(Modifier::F32) {
        return finish(m, destination, Op::FAdd, &operands);
    }
    operands.sort_by_key(|&value| is_negative_zero(m, value) || m.constant(value) == Some(0));
    let [half, _] = lanes(m, operands[0]);
    let mut result = m.make(Op::FConvert(FloatMode::IEEE), Type::F32, &[half]);
    if !is_negative_zero(m, operands[1]) {
        m.require(m.constant(operands[1]) == Some(0))?;
        let zero = m.f32(0.0);
        result = m.apply(Op::FAdd(FloatMode::IEEE), &[result, zero]);
    }
    let result = float::saturated(m, result);
    m.write(destination, result)
}

pub fn multiply(m: &mut Machine<'_>) -> Result {
    let (destination, operands) = (m.destination()?, [pair(m)?, pair(m)?]);
    finish(m, destination, Op::FMul, &operands)
}

/// `HFMA2`. With `-RZ, RZ` it is how ptxas loads a constant of any type on an otherwise idle unit.
pub fn fma(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::MMA]);
    let (destination, [a, b, c]) = (m.destination()?, [pair(m)?, pair(m)?, pair(m)?]);
    if is_negative_zero(m, a) && m.constant(b) == Some(0) {
        return m.write(destination, c);
    }
    finish(m, destination, Op::Fma, &[a, b, c])
}

pub fn min_max(m: &mut Machine<'_>) -> Result {
    let (destination, operands) = (m.destination()?, [pair(m)?, pair(m)?]);
    let result = float::extreme(m, &operands)?;
    m.write(destination, result)
}

/// `a, b, P`: each lane's outcome joined with `P`.
fn compare(m: &mut Machine<'_>) -> Result<[Value; 2]> {
    let (outcomes, op) = (m.expect(OUTCOMES)?, m.expect(LOGIC)?);
    let ([a, b], other) = ([pair(m)?, pair(m)?].map(|pair| lanes(m, pair)), m.predicate()?);
    Ok([0, 1].map(|lane| {
        let outcome = m.make(Op::FCompare(outcomes), Type::Bool, &[a[lane], b[lane]]);
        m.apply(op, &[outcome, other])
    }))
}

pub fn set_register(m: &mut Machine<'_>) -> Result {
    let (destination, outcomes) = (m.destination()?, compare(m)?);
    let bits = if m.has(Modifier::BF) { Type::F16.one() } else { 0xffff };
    let (set, clear) = (m.int(Type::I16, bits), m.int(Type::I16, 0));
    let lanes = outcomes.map(|outcome| m.select(outcome, set, clear));
    let result = join_lanes(m, lanes);
    m.write(destination, result)
}

pub fn set_predicates(m: &mut Machine<'_>) -> Result {
    let destinations = [m.predicate_destination()?, m.predicate_destination()?];
    let mut outcomes = compare(m)?;
    if m.has(Modifier::H_AND) {
        m.require(destinations[1].0.is_none())?;
        outcomes[0] = m.and(outcomes[0], outcomes[1]);
    }
    for (destination, outcome) in destinations.into_iter().zip(outcomes) {
        m.write_predicate(destination, |_| outcome);
    }
    Ok(())
}

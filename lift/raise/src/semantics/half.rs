//! Arithmetic on pairs of 16-bit floats: halves, or under `.BF16_V2` bfloats. Pairs are passed around as words.

use recubin_ir::{Builder, FloatMode, Narrow, NarrowFormat, Op, Rounding, Sign, Type, Value};
use recubin_sass::{FloatFormat, Modifier, Operand, OperandKind};

use super::compare::{LOGIC, OUTCOMES};
use super::operands::{Destination, take_suffix};
use super::{Machine, Result, float};
use crate::generation::Family;

const SIGNS: u32 = 0x8000_8000;

fn format(m: &mut Machine<'_>) -> NarrowFormat {
    if m.has(Modifier::BF16_V2) { NarrowFormat::Bf16 } else { NarrowFormat::F16 }
}

/// The bits of the number one.
fn one(format: NarrowFormat) -> u32 {
    if format == NarrowFormat::Bf16 { 0x3f80 } else { 0x3c00 }
}

/// The next operand.
fn pair(m: &mut Machine<'_>, format: NarrowFormat) -> Result<Value> {
    m.operand().and_then(|operand| pair_of(m, format, operand))
}

/// An immediate is printed as two numbers, of which `operand` is the upper lane.
fn pair_of(m: &mut Machine<'_>, format: NarrowFormat, mut operand: Operand) -> Result<Value> {
    if let OperandKind::Float(upper) = operand.kind {
        let OperandKind::Float(lower) = m.bare_operand()? else { return Err(m.unsupported()) };
        let format = if format == NarrowFormat::Bf16 { FloatFormat::BF16 } else { FloatFormat::F16 };
        return Ok(m.int(Type::I32, upper.to_bits(format) << 16 | lower.to_bits(format)));
    }
    let (absolute, negate) = (std::mem::take(&mut operand.absolute), std::mem::take(&mut operand.negate));
    // Before sm_70 a constant is always a single, and nvdisasm does not say so.
    let is_implied =
        m.program.generation.family == Family::Maxwell && matches!(operand.kind, OperandKind::Constant { .. });
    let single =
        is_implied || format == NarrowFormat::F16 && take_suffix(&mut operand, &[(Modifier::F32, ())]).is_some();
    // A swizzle names the upper lane first.
    let swizzles =
        [(Modifier::H0_H0, (0x1010, 0)), (Modifier::H1_H1, (0x3232, 0)), (Modifier::H0_NH1, (0x1032, 1 << 15))];
    let swizzle = take_suffix(&mut operand, &swizzles);
    let mut word = m.integer_of(operand, Type::I32)?;
    if single {
        // ptxas relies on this rounding when it uses such an operand for `cvt.rz.f16.f32`.
        let (value, mode) = (m.bitcast(word, Type::F32), FloatMode { rounding: Rounding::Zero, flush: false });
        let half = m.make(Op::FConvert(mode), Type::F16, &[value]);
        word = join_lanes(m, [half, half]);
    } else if let Some((selector, flipped)) = swizzle {
        m.require(flipped == 0 || !absolute)?;
        let selector = m.i32(selector);
        let swizzled = m.apply(Op::Permute, &[word, word, selector]);
        word = m.xor_imm(swizzled, flipped);
    }
    if format == NarrowFormat::Bf16 {
        let magnitude = m.and_imm(word, if absolute { !SIGNS } else { u32::MAX }.into());
        return Ok(m.xor_imm(magnitude, if negate { SIGNS } else { 0 }.into()));
    }
    let signs = [(absolute, Op::FAbs), (negate, Op::FNeg)].into_iter().filter(|&(present, _)| present);
    Ok(signs.fold(word, |word, (_, op)| on_halves(m, op, &[word])))
}

fn on_halves(b: &mut Builder<'_>, op: Op, words: &[Value]) -> Value {
    let operands: Vec<Value> = words.iter().map(|&word| b.bitcast(word, Type::F16x2)).collect();
    let result = b.apply(op, &operands);
    b.bitcast(result, Type::I32)
}

/// `operands`, flushed if the instruction says `.FTZ`.
fn flushed(m: &mut Machine<'_>, format: NarrowFormat, operands: [Value; 2]) -> [Value; 2] {
    let (flush, zero) = (format == NarrowFormat::F16 && m.has(Modifier::FTZ), m.i32(SIGNS));
    let add = Op::FAdd(FloatMode { flush: true, ..FloatMode::IEEE });
    operands.map(|word| if flush { on_halves(m, add, &[word, zero]) } else { word })
}

fn lanes(b: &mut Builder<'_>, word: Value) -> [Value; 2] {
    [0, 16].map(|offset| {
        let shifted = b.shr_imm(Sign::Unsigned, word, offset);
        let bits = b.unsigned(shifted, Type::I16);
        b.bitcast(bits, Type::F16)
    })
}

/// The lanes of `word` as singles, the lower first.
pub fn singles(b: &mut Builder<'_>, format: NarrowFormat, word: Value) -> [Value; 2] {
    if format == NarrowFormat::Bf16 {
        return [b.shl_imm(word, 16), b.and_imm(word, 0xffff_0000)].map(|bits| b.bitcast(bits, Type::F32));
    }
    lanes(b, word).map(|half| b.make(Op::FConvert(FloatMode::IEEE), Type::F32, &[half]))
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

/// Negative lanes become +0, and a NaN stays one.
pub fn relu(b: &mut Builder<'_>, format: NarrowFormat, word: Value) -> Value {
    let zero = b.i32(0);
    b.apply(Op::Narrow(Narrow::Extreme { format, maximum: true, nan_wins: true }), &[word, zero])
}

/// Whether `value` is -0 in both lanes, which can be added to anything without a change.
fn is_negative_zero(m: &Machine<'_>, value: Value) -> bool {
    m.constant(value) == Some(SIGNS.into())
}

/// Writes `op` of `operands`. `as_fma` says the same as one multiplication and addition, which is all that bfloats have.
fn finish(
    m: &mut Machine<'_>,
    (destination, format): (Destination, NarrowFormat),
    op: fn(FloatMode) -> Op,
    operands: &[Value],
    as_fma: [Value; 3],
) -> Result {
    let mut result = if format == NarrowFormat::Bf16 {
        m.apply(Op::Narrow(Narrow::BrainFma), &as_fma)
    } else {
        let flush = m.has(Modifier::FTZ);
        let result = on_halves(m, op(FloatMode { flush, ..FloatMode::IEEE }), operands);
        if m.has(Modifier::SAT) { on_halves(m, Op::Saturate, &[result]) } else { result }
    };
    if m.has(Modifier::RELU) {
        result = relu(m, format, result);
    }
    // ptxas 11.8 folds a `cvt` into even `mul.rn`, so the result is rounded to a half first. sm_53 would also flush it.
    if format == NarrowFormat::F16 && m.program.cubin.arch.sm > 53 && m.has(Modifier::F32) {
        [result, _] = singles(m, format, result);
    }
    if let Some(selector) = m.choose(&[(Modifier::MRG_H0, 0x7610), (Modifier::MRG_H1, 0x3254)]) {
        let merged = [result, m.previous_word(destination, 0), m.i32(selector)];
        result = m.apply(Op::Permute, &merged);
    }
    m.write(destination, result)
}

/// `HADD2`. With `.F32` and a zero it is how ptxas widens a half.
pub fn add(m: &mut Machine<'_>) -> Result {
    let (destination, format) = (m.destination()?, format(m));
    let mut operands @ [a, b] = [pair(m, format)?, pair(m, format)?];
    let is_zero = |m: &Machine<'_>, value| is_negative_zero(m, value) || m.constant(value) == Some(0);
    if !(is_zero(m, a) || is_zero(m, b)) || m.peek(Modifier::FTZ) || !m.has(Modifier::F32) {
        let ones = m.i32(one(format) * 0x10001);
        return finish(m, (destination, format), Op::FAdd, &operands, [a, ones, b]);
    }
    operands.sort_by_key(|&value| is_zero(m, value));
    let [mut result, _] = singles(m, format, operands[0]);
    if !is_negative_zero(m, operands[1]) {
        let zero = m.f32(0.0);
        result = m.apply(Op::FAdd(FloatMode::IEEE), &[result, zero]);
    }
    let result = float::saturated(m, result);
    m.write(destination, result)
}

pub fn multiply(m: &mut Machine<'_>) -> Result {
    let (destination, format) = (m.destination()?, format(m));
    let (a, b, zero) = (pair(m, format)?, pair(m, format)?, m.i32(SIGNS));
    finish(m, (destination, format), Op::FMul, &[a, b], [a, b, zero])
}

/// `HFMA2`. With `-RZ, RZ` it is how ptxas loads a constant of any type on an otherwise idle unit.
pub fn fma(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::MMA]);
    let (destination, format) = (m.destination()?, format(m));
    let operands @ [a, b, c] = [pair(m, format)?, pair(m, format)?, pair(m, format)?];
    if is_negative_zero(m, a) && m.constant(b) == Some(0) && !m.peek(Modifier::F32) {
        return m.write(destination, c);
    }
    finish(m, (destination, format), Op::Fma, &operands, operands)
}

/// `HMNMX2 d, a, b, P`: the minimum where `P` holds, else the maximum.
pub fn min_max(m: &mut Machine<'_>) -> Result {
    let (destination, format) = (m.destination()?, format(m));
    let signs = float::crossed_signs(m, |m, operand| pair_of(m, format, operand))?;
    let nan_wins = m.has(Modifier::NAN);
    let operands = [pair(m, format)?, pair(m, format)?];
    let (operands, minimum) = (flushed(m, format, operands), m.predicate()?);
    let [min, max] = [(false, Op::FMin), (true, Op::FMax)].map(|(maximum, op)| match (format, nan_wins) {
        (NarrowFormat::F16, false) => on_halves(m, op, &operands),
        _ => m.apply(Op::Narrow(Narrow::Extreme { format, maximum, nan_wins }), &operands),
    });
    let chosen = m.select(minimum, min, max);
    let result = float::with_signs(m, chosen, signs, SIGNS);
    m.write(destination, result)
}

/// `a, b, P`: each lane's outcome joined with `P`.
fn compare(m: &mut Machine<'_>, format: NarrowFormat) -> Result<[Value; 2]> {
    let (outcomes, op) = (m.expect(OUTCOMES)?, m.expect(LOGIC)?);
    let (operands, other) = ([pair(m, format)?, pair(m, format)?], m.predicate()?);
    let split =
        |m: &mut Machine<'_>, word| if format == NarrowFormat::F16 { lanes(m, word) } else { singles(m, format, word) };
    let [a, b] = flushed(m, format, operands).map(|word| split(m, word));
    Ok([0, 1].map(|lane| {
        let outcome = m.make(Op::FCompare(outcomes), Type::Bool, &[a[lane], b[lane]]);
        m.apply(op, &[outcome, other])
    }))
}

pub fn set_register(m: &mut Machine<'_>) -> Result {
    let (destination, format) = (m.destination()?, format(m));
    let outcomes = compare(m, format)?;
    let bits = if m.has(Modifier::BF) { one(format) } else { 0xffff };
    let (set, clear) = (m.int(Type::I16, bits.into()), m.int(Type::I16, 0));
    let lanes = outcomes.map(|outcome| m.select(outcome, set, clear));
    let result = join_lanes(m, lanes);
    m.write(destination, result)
}

pub fn set_predicates(m: &mut Machine<'_>) -> Result {
    let (destinations, format) = ([m.predicate_destination()?, m.predicate_destination()?], format(m));
    let mut outcomes = compare(m, format)?;
    if m.has(Modifier::H_AND) {
        m.require(destinations[1].0.is_none())?;
        outcomes[0] = m.and(outcomes[0], outcomes[1]);
    }
    for (destination, outcome) in destinations.into_iter().zip(outcomes) {
        m.write_predicate(destination, |_| outcome);
    }
    Ok(())
}

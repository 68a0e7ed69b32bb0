//! Arithmetic in single and double precision.

use std::f32::consts::TAU;

use recubin_ir::{Approximation, Builder, FloatMode, Function, Op, Outcomes, Rounding, Type, Value};
use recubin_sass::{Modifier, Operand, OperandKind};

use super::operands::Destination;
use super::{Machine, Result, narrow};
use crate::generation::Family;

/// `operands`, flushed if the instruction says `.FTZ`.
pub fn flushed<const N: usize>(m: &mut Machine<'_>, operands: [Value; N]) -> [Value; N] {
    let flush = m.has(Modifier::FTZ);
    operands.map(|value| if flush && m.ty(value) == Type::F32 { m.apply(Op::Flush, &[value]) } else { value })
}

/// `value`, clamped if the instruction says `.SAT`.
pub fn saturated(m: &mut Machine<'_>, value: Value) -> Value {
    if m.has(Modifier::SAT) { m.apply(Op::Saturate, &[value]) } else { value }
}

fn finish(m: &mut Machine<'_>, destination: Destination, op: fn(FloatMode) -> Op, operands: &[Value]) -> Result {
    let mode = m.float_mode();
    let result = m.apply(op(mode), operands);
    let result = saturated(m, result);
    m.write(destination, result)
}

pub fn add(m: &mut Machine<'_>, ty: Type) -> Result {
    let (destination, operands) = (m.destination()?, [m.float(ty)?, m.float(ty)?]);
    finish(m, destination, Op::FAdd, &operands)
}

pub fn multiply(m: &mut Machine<'_>, ty: Type) -> Result {
    let (destination, operands) = (m.destination()?, [m.float(ty)?, m.float(ty)?]);
    let scales = [(Modifier::D8, 0.125), (Modifier::D4, 0.25), (Modifier::D2, 0.5)];
    let scale =
        m.choose(&scales).or_else(|| m.choose(&[(Modifier::M2, 2.0), (Modifier::M4, 4.0), (Modifier::M8, 8.0)]));
    if let Some(scale) = scale {
        return scaled_product(m, destination, operands, scale);
    }
    finish(m, destination, Op::FMul, &operands)
}

/// `FMUL.M2` and its like round once: ptxas makes them of `a * b * 2`, and only where it may fuse. The scale goes to
/// `b` where that is exact, and otherwise to `a`, which loses nothing unless the product is out of range anyway.
fn scaled_product(m: &mut Machine<'_>, destination: Destination, [a, b]: [Value; 2], scale: f32) -> Result {
    let mode = m.float_mode();
    m.require(mode.rounding == Rounding::Nearest)?;
    let (outcomes, limit) = if scale > 1.0 { (Outcomes::LT, 1.0) } else { (Outcomes::GT, 8.0 * f32::MIN_POSITIVE) };
    let (magnitude, limit, scale) = (m.apply(Op::FAbs, &[b]), m.f32(limit), m.f32(scale));
    let is_exact = m.make(Op::FCompare(outcomes), Type::Bool, &[magnitude, limit]);
    let (chosen, other) = (m.select(is_exact, b, a), m.select(is_exact, a, b));
    let scaled = m.apply(Op::FMul(mode), &[chosen, scale]);
    let product = m.apply(Op::FMul(mode), &[other, scaled]);
    let result = saturated(m, product);
    m.write(destination, result)
}

pub fn fma(m: &mut Machine<'_>, ty: Type) -> Result {
    let (destination, operands) = (m.destination()?, [m.float(ty)?, m.float(ty)?, m.float(ty)?]);
    finish(m, destination, Op::Fma, &operands)
}

/// The next operand, a half or a bfloat, as a single.
fn widened(m: &mut Machine<'_>, is_brain: bool) -> Result<Value> {
    if is_brain {
        return narrow::brain(m);
    }
    m.float(Type::F16).map(|half| m.make(Op::FConvert(FloatMode::IEEE), Type::F32, &[half]))
}

/// `FHADD` and `FHFMA`, on singles, of which the first `narrow` come as halves or bfloats.
pub fn mixed(m: &mut Machine<'_>, op: fn(FloatMode) -> Op, narrow: usize) -> Result {
    let (destination, is_brain) = (m.destination()?, m.has(Modifier::BF16));
    let operand = |index| if index < narrow { widened(m, is_brain) } else { m.float(Type::F32) };
    let operands = (0..=narrow).map(operand).collect::<Result<Vec<_>>>()?;
    finish(m, destination, op, &operands)
}

/// `FADD2`, `FMUL2` and `FFMA2`, on pairs of singles. An operand is a pair in either order, or one single for both.
pub fn on_pairs(m: &mut Machine<'_>, op: fn(FloatMode) -> Op) -> Result {
    let (destination, mode, mut sides) = (m.destination()?, m.float_mode(), [Vec::new(), Vec::new()]);
    while !m.operands.is_empty() {
        let operand = m.operand()?;
        let words = match (&*operand.suffixes, operand.kind) {
            ([Modifier::F32X2, Modifier::HI_LO], _) => [0, 1],
            ([Modifier::F32X2, Modifier::LO_HI], _) => [1, 0],
            ([Modifier::F32], _) | ([], OperandKind::Float(_)) => [0, 0],
            _ => return Err(m.unsupported()),
        };
        for (side, word) in sides.iter_mut().zip(words) {
            side.push(
                m.signed_float(operand, |m, it| m.word_of(it.kind, word).map(|bits| m.bitcast(bits, Type::F32)))?,
            );
        }
    }
    for (index, operands) in (0..).zip(sides) {
        let result = [m.apply(op(mode), &operands)].map(|result| m.bitcast(result, Type::I32));
        m.write_word(destination, index, result[0]);
    }
    Ok(())
}

/// `d, a, b, P`: the minimum where `P` holds, else the maximum. A NaN wins only under `.NAN`.
pub fn min_max(m: &mut Machine<'_>, ty: Type) -> Result {
    let (destination, mut operands) = (m.destination()?, Vec::new());
    let signs = crossed_signs(m, |m, operand| m.integer_of(operand, Type::I32))?;
    while !m.next_is_predicate() {
        operands.push(m.float(ty)?);
    }
    if ty == Type::F32 && m.has(Modifier::FTZ) {
        operands.iter_mut().for_each(|operand| *operand = m.apply(Op::Flush, &[*operand]));
    }
    let result = extreme(m, &operands)?;
    let result = with_signs(m, result, signs, 1 << 31);
    m.write(destination, result)
}

/// The minimum of `operands` where the next operand holds, else their maximum.
fn extreme(m: &mut Machine<'_>, operands: &[Value]) -> Result<Value> {
    let ops = if m.has(Modifier::NAN) { [Op::FMinNan, Op::FMaxNan] } else { [Op::FMin, Op::FMax] };
    let minimum = m.predicate()?;
    let extremes = ops.map(|op| operands.iter().copied().reduce(|x, y| m.apply(op, &[x, y])));
    let [Some(min), Some(max)] = extremes else { return Err(m.unsupported()) };
    Ok(m.select(minimum, min, max))
}

/// Under `.XORSIGN`, the next two operands exclusive-ored as they are before `|x|` and `-`.
pub fn crossed_signs(
    m: &mut Machine<'_>,
    read: impl Fn(&mut Machine<'_>, Operand) -> Result<Value>,
) -> Result<Option<Value>> {
    if !m.has(Modifier::XORSIGN) {
        return Ok(None);
    }
    let unread = m.operands;
    let mut next = || m.operand().and_then(|operand| read(m, Operand { absolute: false, negate: false, ..operand }));
    let (a, b) = (next()?, next()?);
    m.require(m.next_is_predicate())?;
    m.operands = unread;
    Ok(Some(m.xor(a, b)))
}

/// `value` with the bits in `mask` taken from `signs`, if there are any.
pub fn with_signs(m: &mut Machine<'_>, value: Value, signs: Option<Value>, mask: u32) -> Value {
    let Some(signs) = signs else { return value };
    let bits = m.bitcast(value, Type::I32);
    let (magnitude, signs) = (m.and_imm(bits, (!mask).into()), m.and_imm(signs, mask.into()));
    m.or(magnitude, signs)
}

/// `FSEL` moves bits as they are, so it also serves for the halves of a double.
pub fn select(m: &mut Machine<'_>) -> Result {
    let (destination, operands, condition) =
        (m.destination()?, [m.float(Type::F32)?, m.float(Type::F32)?], m.predicate()?);
    let [a, b] = flushed(m, operands).map(|value| m.bitcast(value, Type::I32));
    let result = m.select(condition, a, b);
    m.write(destination, result)
}

/// `FCHK P, a, b` asks whether `a / b` needs ptxas's full routine.
pub fn check_division(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::DIVIDE]);
    let (destination, ..) = (m.predicate_destination()?, m.float(Type::F32)?, m.float(Type::F32)?);
    m.write_predicate(destination, |m| m.make(Op::DivisionCheck, Type::Bool, &[]));
    Ok(())
}

/// The full routine is right for all operands, so "yes" is always a true answer.
pub fn answer_division_checks(function: &mut Function) {
    let count = function.value_count();
    let mut b = Builder::new(function);
    let check = b.make(Op::DivisionCheck, Type::Bool, &[]);
    if b.value_count() == count {
        let yes = b.bool(true);
        b.replace(check, yes);
        function.rewrite(Builder::NO_RULES);
    }
}

/// `RRO` puts an operand into the private format that only `MUFU` reads. Here `MUFU` reads plain floats.
pub fn reduce_range(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::SINCOS, Modifier::EX2]);
    let (destination, a) = (m.destination()?, m.float(Type::F32)?);
    m.write(destination, a)
}

/// `MUFU`.
pub fn approximate(m: &mut Machine<'_>) -> Result {
    use Approximation::*;
    let destination = m.destination()?;
    if let Some(function) = m.choose(&[(Modifier::RCP64H, Reciprocal), (Modifier::RSQ64H, ReciprocalSqrt)]) {
        let operand = m.operand()?;
        let a = m.signed_float(operand, |m, operand| {
            if let recubin_sass::OperandKind::Float(number) = operand.kind {
                return Ok(m.int(Type::F64, number.value().to_bits()));
            }
            let (zero, upper) = (m.i32(0), m.integer_of(operand, Type::I32)?);
            let bits = m.pack(zero, upper);
            Ok(m.bitcast(bits, Type::F64))
        })?;
        let result = m.apply(Op::Approximate(function), &[a]);
        let bits = m.bitcast(result, Type::I64);
        let upper = m.high(bits);
        return m.write(destination, upper);
    }
    let function = m.expect(&[
        (Modifier::RCP, Reciprocal),
        (Modifier::RSQ, ReciprocalSqrt),
        (Modifier::SQRT, Sqrt),
        (Modifier::EX2, Exp2),
        (Modifier::LG2, Log2),
        (Modifier::SIN, Sin),
        (Modifier::COS, Cos),
        (Modifier::TANH, Tanh),
    ])?;
    if let Some(is_brain) = m.choose(&[(Modifier::F16, false), (Modifier::BF16, true)]) {
        m.require(!matches!(function, Sin | Cos))?;
        let single = widened(m, is_brain).map(|a| m.apply(Op::Approximate(function), &[a]))?;
        let result = if is_brain {
            narrow::to_brain(m, Rounding::Nearest, single)
        } else {
            m.make(Op::FConvert(FloatMode::IEEE), Type::F16, &[single])
        };
        return m.write(destination, result);
    }
    let mut a = m.float(Type::F32)?;
    if matches!(function, Sin | Cos) && m.program.generation.family == Family::Volta {
        a = radians(m, a);
    }
    let result = m.apply(Op::Approximate(function), &[a]);
    let result = saturated(m, result);
    m.write(destination, result)
}

/// The angle that is `turns`. From sm_70 on, ptxas makes turns from radians with one multiplication, which is undone.
fn radians(m: &mut Machine<'_>, turns: Value) -> Value {
    let per_radian = m.f32(TAU.recip());
    let scaling = Op::FMul(FloatMode { rounding: Rounding::Zero, flush: false });
    match m.matches(turns, scaling) {
        Some([radians, factor]) if factor == per_radian => radians,
        _ => {
            let per_turn = m.f32(TAU);
            m.apply(Op::FMul(FloatMode::IEEE), &[turns, per_turn])
        }
    }
}

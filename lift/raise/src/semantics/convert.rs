//! Conversions between numeric types. Maxwell names both types; Volta leaves out `F32` and `S32`.

use recubin_ir::{Builder, FloatMode, Op, Outcomes, Rounding, Sign, Type, Value};
use recubin_sass::{Modifier, Opcode, OperandKind};

use super::operands::INTEGER_TYPES;
use super::{Machine, Result, float, narrow};
use crate::generation::Family;

/// The IR has no type for a bfloat, so here its bits stand for it.
const BRAIN: Type = Type::I16;

const FLOAT_TYPES: &[(Modifier, Type)] =
    &[(Modifier::F16, Type::F16), (Modifier::BF16, BRAIN), (Modifier::F32, Type::F32), (Modifier::F64, Type::F64)];

const INTEGER_ROUNDINGS: &[(Modifier, Rounding)] = &[
    (Modifier::ROUND, Rounding::Nearest),
    (Modifier::TRUNC, Rounding::Zero),
    (Modifier::FLOOR, Rounding::Down),
    (Modifier::CEIL, Rounding::Up),
];

fn float_type(m: &mut Machine<'_>) -> Type {
    m.choose(FLOAT_TYPES).unwrap_or(Type::F32)
}

/// The next operand as a float of type `ty`. A bfloat comes as a single.
fn source(m: &mut Machine<'_>, ty: Type) -> Result<Value> {
    if ty == BRAIN { narrow::brain(m) } else { m.float(ty) }
}

/// `a` as a bfloat, by way of the single that `convert` makes. Of the two singles next to `a` that is the odd one, so
/// that two roundings come to the same as one.
fn through_single(m: &mut Machine<'_>, a: Value, convert: impl Fn(Rounding) -> Op, rounding: Rounding) -> Value {
    let [below, above] = [Rounding::Down, Rounding::Up].map(|towards| m.make(convert(towards), Type::F32, &[a]));
    let bits = m.bitcast(below, Type::I32);
    let last = m.and_imm(bits, 1);
    let is_odd = m.is_nonzero(last);
    let single = m.select(is_odd, below, above);
    narrow::to_brain(m, rounding, single)
}

fn integer_type(m: &mut Machine<'_>) -> (Sign, u32) {
    m.choose(INTEGER_TYPES).unwrap_or((Sign::Signed, 32))
}

/// `x`, a number of sign `from`, clamped to the range of an integer of `sign` and `width`.
fn clamp(b: &mut Builder<'_>, from: Sign, mut x: Value, (sign, width): (Sign, u32)) -> Value {
    let (lowest, highest) = match sign {
        Sign::Signed => (u32::MAX << (width - 1), !(u32::MAX << (width - 1))),
        Sign::Unsigned => (0, u32::MAX >> (32 - width)),
    };
    if from == Sign::Signed && (sign, width) != (from, 32) {
        let lowest = b.i32(lowest);
        x = b.apply(Op::Max(from), &[x, lowest]);
    }
    if width < 32 || (from, sign) == (Sign::Unsigned, Sign::Signed) {
        let highest = b.i32(highest);
        x = b.apply(Op::Min(from), &[x, highest]);
    }
    x
}

/// `F2F`. Between equal types it rounds to an integer, or only applies its other modifiers.
pub fn float_to_float(m: &mut Machine<'_>) -> Result {
    let (to, from) = (m.expect(FLOAT_TYPES)?, m.expect(FLOAT_TYPES)?);
    if to == BRAIN || from == BRAIN {
        return with_brain(m, to, from);
    }
    let ((destination, sets_flags), a) = (m.destination_and_flags()?, m.float(from)?);
    if sets_flags {
        // Older compilers convert a zero to start a chain of `.X` tests.
        m.require(m.constant(a) == Some(0))?;
        let zero = m.i32(0);
        m.set_flags(zero, false);
    }
    let result = if to == from {
        m.ignore(&[Modifier::PASS]);
        let [a] = float::flushed(m, [a]);
        m.choose(INTEGER_ROUNDINGS).map_or(a, |rounding| m.apply(Op::Round(rounding), &[a]))
    } else {
        let mode = m.float_mode();
        m.make(Op::FConvert(mode), to, &[a])
    };
    let result = float::saturated(m, result);
    m.write(destination, result)
}

/// `F2F` to or from a bfloat.
fn with_brain(m: &mut Machine<'_>, to: Type, from: Type) -> Result {
    let (destination, mut a) = (m.destination()?, source(m, from)?);
    if from == Type::F32 {
        [a] = float::flushed(m, [a]);
    }
    let (mode, convert) = (m.float_mode(), |rounding| Op::FConvert(FloatMode { rounding, flush: false }));
    m.require(!mode.flush)?;
    if from == Type::F16 {
        a = m.make(convert(Rounding::Nearest), Type::F32, &[a]);
    }
    let result = match (to, from) {
        (BRAIN, Type::F64) => through_single(m, a, convert, mode.rounding),
        (BRAIN, _) => narrow::to_brain(m, mode.rounding, a),
        (Type::F32, _) => a,
        _ => m.make(Op::FConvert(mode), to, &[a]),
    };
    m.write(destination, result)
}

/// `FRND`.
pub fn round(m: &mut Machine<'_>) -> Result {
    let (ty, rounding) = (float_type(m), m.choose(INTEGER_ROUNDINGS).unwrap_or(Rounding::Nearest));
    let (destination, a) = (m.destination()?, source(m, ty)?);
    let operands = if ty == BRAIN { [a] } else { float::flushed(m, [a]) };
    let mut result = m.apply(Op::Round(rounding), &operands);
    if ty == BRAIN {
        result = narrow::to_brain(m, Rounding::Nearest, result);
    }
    m.write(destination, result)
}

/// `F2I`, which saturates.
pub fn float_to_integer(m: &mut Machine<'_>) -> Result {
    let (to, destination) = (integer_type(m), m.destination()?);
    let [result] = rounded(m, to)?;
    m.write(destination, result)
}

/// The next operands, which are floats, as integers of `sign` and `width`.
pub fn rounded<const N: usize>(m: &mut Machine<'_>, (sign, width): (Sign, u32)) -> Result<[Value; N]> {
    let (from, rounding) = (float_type(m), m.choose(INTEGER_ROUNDINGS).unwrap_or(Rounding::Nearest));
    let mode = FloatMode { rounding, flush: from != BRAIN && m.has(Modifier::FTZ) && from == Type::F32 };
    // NaN gives zero or the sign bit alone. Maxwell goes by the types, as PTX does, and Volta by `.NTZ`.
    let zero_for_nan = (m.program.generation.family == Family::Volta).then(|| m.has(Modifier::NTZ));
    let mut results = [m.i32(0); N];
    for result in &mut results {
        let a = source(m, from)?;
        *result = to_integer(m, a, (sign, width), mode, zero_for_nan);
    }
    Ok(results)
}

fn to_integer(
    m: &mut Builder<'_>,
    mut a: Value,
    (sign, width): (Sign, u32),
    mode: FloatMode,
    zero_for_nan: Option<bool>,
) -> Value {
    let from = m.ty(a);
    if from == Type::F16 {
        a = m.make(Op::FConvert(FloatMode::IEEE), Type::F32, &[a]);
    }
    let ty = if width == 64 { Type::I64 } else { Type::I32 };
    let mut result = m.make(Op::ToInteger(sign, mode), ty, &[a]);
    if width < 32 {
        result = clamp(m, sign, result, (sign, width));
    }
    let zero_by_type = from != Type::F64 && width < 64;
    let zero = zero_for_nan.unwrap_or(zero_by_type);
    if zero != zero_by_type || (!zero && width < 32) {
        let sign_bit = if sign == Sign::Signed { u64::MAX << (width - 1) } else { 1 << (width - 1) };
        let is_nan = m.make(Op::FCompare(Outcomes::UNORDERED), Type::Bool, &[a, a]);
        let for_nan = m.int(ty, if zero { 0 } else { sign_bit });
        result = m.select(is_nan, for_nan, result);
    }
    result
}

/// The next two operands, which are signed words, clamped to the range of `to`.
pub fn saturated(m: &mut Machine<'_>, to: (Sign, u32)) -> Result<[Value; 2]> {
    m.expect(&[(Modifier::SAT, ())])?;
    m.ignore(&[Modifier::S32]);
    Ok([m.word()?, m.word()?].map(|word| clamp(m, Sign::Signed, word, to)))
}

/// `F2IP` and `I2IP d, a, b, c`: `b` and above it `a` as `narrow` makes them, and above those a half of `c`.
pub fn pack_integers(m: &mut Machine<'_>, narrow: fn(&mut Machine<'_>, (Sign, u32)) -> Result<[Value; 2]>) -> Result {
    let (to @ (_, width), destination) = (m.expect(INTEGER_TYPES)?, m.destination()?);
    let (fields, c) = (narrow(m, to)?, m.operand()?);
    let rest = m.part_of(c, Sign::Unsigned, 16)?;
    let result = fields.into_iter().fold(rest, |above, value| {
        let (above, field) = (m.shl_imm(above, width), m.field(Sign::Unsigned, value, 0, width));
        m.or(above, field)
    });
    m.write(destination, result)
}

/// The next operand as an integer of `sign` and `width` with its `|x|` and `-` applied, and the sign that it then has.
fn integer_source(m: &mut Machine<'_>, (sign, width): (Sign, u32)) -> Result<(Value, Sign)> {
    let mut operand = m.operand()?;
    let (absolute, negate) = (std::mem::take(&mut operand.absolute), std::mem::take(&mut operand.negate));
    let mut value = match operand.kind {
        // An immediate stands for the upper word: ptxas writes 2^53 as 0x200000.
        OperandKind::Integer(upper) if width == 64 => m.i64((upper as u64) << 32),
        _ if width == 64 => m.integer_of(operand, Type::I64)?,
        _ => m.part_of(operand, sign, width)?,
    };
    // The negation of an unsigned word takes one more bit, unless only its low bits are kept.
    let wraps = m.opcode == Opcode::I2I && !m.peek(Modifier::SAT);
    m.require(sign == Sign::Signed || width < 32 || !negate || wraps)?;
    if absolute && sign == Sign::Signed {
        value = m.apply(Op::Abs, &[value]);
    }
    Ok(if negate { (m.neg(value), Sign::Signed) } else { (value, sign) })
}

/// `I2F`. The most negative number stays negative under `|x|`, as it does in PTX's `abs`.
pub fn integer_to_float(m: &mut Machine<'_>) -> Result {
    let (to, from, mode) = (float_type(m), integer_type(m), m.float_mode());
    let (destination, (a, sign)) = (m.destination()?, integer_source(m, from)?);
    let convert = |rounding| Op::FromInteger(sign, rounding);
    let result = if to == BRAIN {
        through_single(m, a, convert, mode.rounding)
    } else {
        m.make(convert(mode.rounding), to, &[a])
    };
    m.write(destination, result)
}

/// `I2I`.
pub fn integer_to_integer(m: &mut Machine<'_>) -> Result {
    let (to, from) = (m.expect(INTEGER_TYPES)?, m.expect(INTEGER_TYPES)?);
    m.require(to.1 <= 32 && from.1 <= 32)?;
    let ((destination, sets_flags), (a, sign)) = (m.destination_and_flags()?, integer_source(m, from)?);
    let result = if m.has(Modifier::SAT) { clamp(m, sign, a, to) } else { m.field(to.0, a, 0, to.1) };
    if sets_flags {
        m.set_flags(result, false);
    }
    m.write(destination, result)
}

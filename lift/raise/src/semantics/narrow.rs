//! Conversions into and out of packed formats: halves, bfloats, the two of eight bits, and TF32.

use recubin_ir::{FloatMode, Narrow, NarrowFormat, Op, Rounding, Sign, Type, Value};
use recubin_sass::{FloatFormat, Modifier, OperandKind};

use super::{Machine, Result, half};

const FORMATS: &[(Modifier, NarrowFormat)] = &[
    (Modifier::F16, NarrowFormat::F16),
    (Modifier::BF16, NarrowFormat::Bf16),
    (Modifier::E4M3, NarrowFormat::E4M3),
    (Modifier::E5M2, NarrowFormat::E5M2),
    (Modifier::TF32, NarrowFormat::Tf32),
];

/// `F2FP`. Its last modifier says which of `a` and `b` it converts, and whether a half of `c` goes above the result.
pub fn convert(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::F32]);
    let (format, from) = (m.choose(FORMATS).unwrap_or(NarrowFormat::F16), m.choose(FORMATS));
    let (destination, relu) = (m.destination()?, m.has(Modifier::RELU));
    if m.has(Modifier::UNPACK_B) {
        m.require(format == NarrowFormat::F16)?;
        let halves = widen_bytes(m, from)?;
        let result = if relu { half::relu(m, format, halves) } else { halves };
        return m.write(destination, result);
    }
    let (pairs, merges) = m.expect(&[
        (Modifier::PACK_AB, (true, false)),
        (Modifier::PACK_AB_MERGE_C, (true, true)),
        (Modifier::UNPACK_B_MERGE_C, (true, true)),
        (Modifier::MERGE_C, (false, true)),
        (Modifier::PACK_B, (false, false)),
    ])?;
    let singles = match from {
        Some(NarrowFormat::F16) => {
            let [lower, upper] = m.word().map(|word| half::singles(m, NarrowFormat::F16, word))?;
            [upper, lower]
        }
        None => [if pairs { m.float(Type::F32)? } else { m.f32(0.0) }, m.float(Type::F32)?],
        Some(_) => return Err(m.unsupported()),
    };
    let (mode, finite) = (m.float_mode(), m.has(Modifier::SATFINITE));
    let is_byte = matches!(format, NarrowFormat::E4M3 | NarrowFormat::E5M2);
    m.require(!mode.flush && is_byte == (pairs && merges) && (finite || !is_byte))?;
    m.require((format == NarrowFormat::Tf32) != (pairs || merges))?;
    let mut result = pack(m, format, mode.rounding, [relu, finite], singles);
    if merges {
        let rest = m.operand().and_then(|c| m.part_of(c, Sign::Unsigned, 16))?;
        let above = m.shl_imm(rest, 16);
        result = m.or(result, above);
    }
    m.write(destination, result)
}

/// Two singles, the upper first, as a word.
pub fn pack(
    m: &mut Machine<'_>,
    format: NarrowFormat,
    rounding: Rounding,
    [relu, finite]: [bool; 2],
    [upper, lower]: [Value; 2],
) -> Value {
    if format == NarrowFormat::F16 && !relu && !finite {
        let convert = Op::FConvert(FloatMode { rounding, flush: false });
        let lanes = [lower, upper].map(|value| m.make(convert, Type::F16, &[value]));
        return half::join_lanes(m, lanes);
    }
    let words = [upper, lower].map(|single| m.bitcast(single, Type::I32));
    let op = Op::Narrow(Narrow::Pack { format, rounding, relu, finite });
    m.apply(op, &words[usize::from(format == NarrowFormat::Tf32)..])
}

/// The next operand, a bfloat, as a single.
pub fn brain(m: &mut Machine<'_>) -> Result<Value> {
    let operand = m.operand()?;
    m.signed_float(operand, |m, operand| {
        let bits = match operand.kind {
            OperandKind::Float(number) => m.int(Type::I32, number.to_bits(FloatFormat::BF16)),
            _ => m.part_of(operand, Sign::Unsigned, 16)?,
        };
        Ok(half::singles(m, NarrowFormat::Bf16, bits)[0])
    })
}

/// A single as a bfloat in the lower half of a word.
pub fn to_brain(m: &mut Machine<'_>, rounding: Rounding, single: Value) -> Value {
    let zero = m.f32(0.0);
    pack(m, NarrowFormat::Bf16, rounding, [false; 2], [zero, single])
}

/// The two bytes in a half of the next operand, as halves. An `E5M2` is the upper byte of one.
fn widen_bytes(m: &mut Machine<'_>, format: Option<NarrowFormat>) -> Result<Value> {
    let bytes = m.operand().and_then(|operand| m.part_of(operand, Sign::Unsigned, 16))?;
    let (zero, upper_bytes) = (m.i32(0), m.i32(0x1404));
    match format {
        Some(NarrowFormat::E4M3) => Ok(m.apply(Op::Narrow(Narrow::WidenE4M3), &[bytes])),
        Some(NarrowFormat::E5M2) => Ok(m.apply(Op::Permute, &[bytes, zero, upper_bytes])),
        _ => Err(m.unsupported()),
    }
}
